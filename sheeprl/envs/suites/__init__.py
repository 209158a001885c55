"""One file per suite, each with the function or class that its `env.wrapper._target_` names."""
