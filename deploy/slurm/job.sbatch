#!/usr/bin/env bash
# From the repository's root, in an environment that has mfpipe and dask-jobqueue:
#
#     sbatch deploy/slurm/job.sbatch job.toml --jobs 8 --queue compute
#
# If it reaches its time limit, submit the same line again: it resumes. Jobs of one name run in turn, so it may also be
# submitted several times at once. A job that finds the work done only reuses it.
#SBATCH --job-name=mfpipe
#SBATCH --dependency=singleton
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --output=mfpipe-%j.log
set -euo pipefail

exec python deploy/slurm/drive.py "$@"
