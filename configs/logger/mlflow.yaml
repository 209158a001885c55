_target_: lightning.pytorch.loggers.MLFlowLogger # needs the mlflow extra
experiment_name: ${exp_name} # the MLflow experiment
run_name: ${run_name} # the run's name there
tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,'sqlite:///mlflow.db'} # a server, or a local store
