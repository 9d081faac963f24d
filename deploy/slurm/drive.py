"""Run `mfpipe run --config CONFIG` on Dask workers that are SLURM jobs of their own."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed.security import Security


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("config", help="A TOML file of options. Its input and store must be on shared storage.")
    parser.add_argument("--jobs", type=int, default=4, help="Worker jobs.")
    parser.add_argument("--cores", type=int, default=8, help="For each worker job.")
    parser.add_argument("--memory", default="32GiB", help="For each worker job.")
    parser.add_argument("--walltime", default="04:00:00", help="For each worker job. At least this job's own limit.")
    parser.add_argument("--queue", help="The workers' partition.")
    parser.add_argument("--account", help="The account to charge for the workers.")
    parser.add_argument("--interface", help="The network that Dask listens on, such as ib0.")
    parser.add_argument("--keys", default=".", help="A folder on shared storage, to hold this job's TLS key.")
    return parser.parse_args(arguments)


def cluster_for(options: argparse.Namespace) -> SLURMCluster:
    """Only those who can read this job's own key may connect. Its files are private, and go when the job ends."""
    return SLURMCluster(
        security=True,
        shared_temp_directory=os.path.abspath(options.keys),
        job_name="mfpipe-worker",
        cores=options.cores,
        processes=1,  # Threads share one cache of blocks.
        memory=options.memory,
        walltime=options.walltime,
        queue=options.queue,
        account=options.account,
        interface=options.interface,
        death_timeout=60,  # A worker that starts after this job has ended gives its node back.
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def client_settings(security: Security, folder: Path) -> dict[str, str]:
    """The variables that let a Dask client in. They name files, so that the key is in no process's environment."""
    (folder / "cert.pem").write_text(security.tls_client_cert)
    (folder / "key.pem").write_text(security.tls_client_key)
    return {
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(folder / "cert.pem"),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": str(folder / "cert.pem"),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": str(folder / "key.pem"),
    }


def main() -> int:
    options = parse(sys.argv[1:])
    # SLURM sends this at the time limit. Leaving the block below stops the run and cancels the worker jobs.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with cluster_for(options) as cluster, tempfile.TemporaryDirectory() as private:
        cluster.scale(jobs=options.jobs)
        run = ["run", "--config", options.config, "--scheduler", cluster.scheduler_address]
        env = os.environ | client_settings(cluster.security, Path(private))
        return subprocess.call([sys.executable, "-m", "mfpipe", *run], env=env)


if __name__ == "__main__":
    sys.exit(main())
