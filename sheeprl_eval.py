from sheeprl.cli import evaluate

if __name__ == "__main__":
    evaluate()
