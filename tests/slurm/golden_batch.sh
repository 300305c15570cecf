#!/bin/bash
#SBATCH --account=lab
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=a100:4
#SBATCH --job-name='my job'
#SBATCH --mail-type=END
#SBATCH --mem=1536M
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --open-mode=append
#SBATCH --output=HOME/jobs/JOB_ID/launch-0/batch.log
#SBATCH --partition=gpu
#SBATCH --qos=high
#SBATCH --requeue
#SBATCH --time=2160

# Slurm sends TERM some time before it kills a job. This script stays, to record the end.
trap : TERM INT HUP QUIT USR1 USR2 ALRM ABRT XCPU

# The folder of a new attempt; empty if Slurm has restarted a job that is already over.
ddpw_attempt=$(PYTHON -u HOME/runtimes/HASH/ddpw_node.py begin HOME/jobs/JOB_ID/launch-0) || exit
[ -n "$ddpw_attempt" ] || exit 0

(
# `module` is a shell function that only a login shell defines.
if ! type module >/dev/null 2>&1; then
  ddpw_path=$PATH ddpw_cwd=$PWD
  for ddpw_file in /etc/profile ~/.bash_profile; do
    [ -r "$ddpw_file" ] && source "$ddpw_file" >/dev/null 2>&1 </dev/null
  done
  PATH=$ddpw_path:$PATH; cd "$ddpw_cwd"
fi
ddpw_venv=${VIRTUAL_ENV-} ddpw_conda=${CONDA_PREFIX-} ddpw_first=$(command -v python3)

# Setup sees the CPUs of one rank, as it would if each rank were a Slurm task.
ddpw_shape=$(declare -p SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_NTASKS SLURM_NPROCS SLURM_NTASKS_PER_NODE 2>/dev/null)
if [ -n "${SLURM_CPUS_PER_TASK-}" ]; then
  ((SLURM_CPUS_PER_TASK /= 4)) || SLURM_CPUS_PER_TASK=1
  unset SLURM_TRES_PER_TASK
fi

# Each command is noted first, so that one that fails can be named with its own message.
printf %s 'module load cuda' >"$ddpw_attempt/setup.line"
eval 'module load cuda' >"$ddpw_attempt/setup.log" 2>&1 || exit
cat "$ddpw_attempt/setup.log"
rm -f "$ddpw_attempt/setup.line"
unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_NTASKS SLURM_NPROCS SLURM_NTASKS_PER_NODE
eval "$ddpw_shape"
export A='$x y'
ddpw_python=PYTHON
# If setup has activated another environment, its Python runs the task.
if [ "${CONDA_PREFIX:-$ddpw_conda}" != "$ddpw_conda" ]; then ddpw_python=$CONDA_PREFIX/bin/python; fi
if [ "${VIRTUAL_ENV:-$ddpw_venv}" != "$ddpw_venv" ]; then ddpw_python=$VIRTUAL_ENV/bin/python; fi
if ddpw_now=$(command -v python3) && [[ $ddpw_now != "$ddpw_first" && ! ${ddpw_now%/*} -ef ${ddpw_python%/*} ]]; then
  echo "ddpw: setup put $ddpw_now first on PATH, but $ddpw_python runs the task. To change that, set interpreter='python3'."
fi

# One agent on each node. It starts that node's ranks.
exec srun --nodes=2 --ntasks=2 --ntasks-per-node=1 --cpus-per-task=32 --kill-on-bad-exit=1 --wait=0 --export=ALL \
  "$ddpw_python" -u HOME/runtimes/HASH/ddpw_node.py guard HOME/jobs/JOB_ID/launch-0 "$ddpw_attempt"
)
ddpw_status=$?

# Records how the attempt ended, and requeues the job if another is due.
PYTHON -u HOME/runtimes/HASH/ddpw_node.py finish HOME/jobs/JOB_ID/launch-0 "$ddpw_attempt" "$ddpw_status"
