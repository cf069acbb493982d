"""The baseline: a plain Hydra application with the stock submitit launcher and MLflow."""

import os

import hydra
from omegaconf import DictConfig


@hydra.main(version_base="1.3", config_path=None)
def main(config: DictConfig) -> None:
    os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = str(
        config.threads
    )
    import mlflow
    from bare_loop import products_a_second

    rate = products_a_second(32 * config.threads, config.seconds)
    mlflow.set_tracking_uri(f"sqlite:///{config.store}")
    with mlflow.start_run():
        mlflow.log_params({"threads": config.threads})
        mlflow.log_metric("throughput", rate)


if __name__ == "__main__":
    main()
