# pilot-dask run ... --slurm deploy/slurm.yaml
# Besides `jobs`, these are arguments of dask_jobqueue.SLURMCluster.
jobs: 8
cores: 16
processes: 4
memory: 64GB
walltime: "04:00:00"
# queue: normal
# account: my-project
# interface: ib0
# local-directory: $TMPDIR
# log-directory: slurm-logs
# job-script-prologue:
#   - module load python
