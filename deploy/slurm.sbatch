#!/bin/bash
# Any parcelle command on a Ray that lasts as long as the Slurm job. It needs no internet.
# It takes whole nodes, with all their memory: two Rays on a node would clash over ports.
#
#   export PARCELLE_HOME=/shared/me/parcelle_runs
#   export PARCELLE_ENV=/shared/me/venv          # or PARCELLE_IMAGE=/shared/me/parcelle.sif
#   sbatch deploy/slurm.sbatch pretrain large --data /shared/corpus --name brain
#
#SBATCH --job-name=parcelle
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

: "${PARCELLE_HOME:?set it to a folder that all nodes share}"
if [[ -n ${PARCELLE_IMAGE:-} ]]; then
  inside=(apptainer exec --nv --bind "$PARCELLE_HOME" "$PARCELLE_IMAGE")
else
  export PATH="${PARCELLE_ENV:?set it, or PARCELLE_IMAGE}/bin:$PATH"
  inside=(env)
fi

RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://

# Ray's head queries cloud metadata addresses unless its home has this file.
ray_home="$PARCELLE_HOME/slurm-home"
mkdir -p "$ray_home"
echo '{}' > "$ray_home/ray_bootstrap_config.yaml"

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
on_node() { srun --overlap --nodes=1 --ntasks=1 --nodelist="$1" "${@:2}"; }
first_outward() { grep -Eo '^([0-9]+\.){3}[0-9]+' | grep -v '^127\.' | awk 'NR == 1 {print} END {exit !NR}'; }

# Debian resolves a host's own name to 127.0.1.1. Then another node is asked, and last the node's own interfaces.
address_of() {
  getent ahostsv4 "$1" | first_outward ||
    on_node "${nodes[-1]}" getent ahostsv4 "$1" | first_outward ||
    on_node "$1" hostname -I | tr ' ' '\n' | first_outward ||
    echo 127.0.0.1
}
declare -A addresses
for node in "${nodes[@]}"; do
  addresses[$node]=$(address_of "$node")
done
port=$((20000 + SLURM_JOB_ID % 10000))
address="${addresses[${nodes[0]}]}:$port"

steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true' EXIT
# Ray counts the GPUs that its step sees. The job may hold more, since it takes whole nodes.
start_ray() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
    "${inside[@]}" env HOME="$ray_home" ray start --block --node-ip-address="${addresses[$1]}" \
    --num-cpus="$SLURM_CPUS_PER_TASK" "${@:2}" &
  steps+=($!)
}
wait_for_nodes() {
  for _ in {1..60}; do
    "${inside[@]}" python -c "import ray; ray.init('$address'); exit(len(ray.nodes()) < $1)" 2>/dev/null && return
    sleep 5
  done
  echo "Ray did not reach $1 node(s)." >&2
  exit 1
}

start_ray "${nodes[0]}" --head --port="$port" --include-dashboard=false --temp-dir="/tmp/ray-$SLURM_JOB_ID"
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
  start_ray "$node" --address="$address"
done
wait_for_nodes "${#nodes[@]}"

RAY_ADDRESS="$address" "${inside[@]}" python -m parcelle "$@" &
driver=$!

# Five minutes before the time limit: save a checkpoint, and queue the same command, which resumes it.
requeue() {
  kill -TERM "$driver"
  wait "$driver" || scontrol requeue "$SLURM_JOB_ID"
  exit 0
}
trap requeue USR1
wait "$driver"
