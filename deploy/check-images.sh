#!/usr/bin/env bash
# Builds every target of the Dockerfile with buildah, and runs each as its own user, on loopback.
# It needs root but no container engine. Its arguments go to `buildah bud`.
set -euo pipefail
cd "$(dirname "$0")/.."
export BUILDAH_ISOLATION=chroot
port=${FIRST_PORT:-18000}
work=$(mktemp -d)
containers=()

clean_up() {
  for job in $(jobs -p); do kill -- "-$job" 2>/dev/null || true; done
  wait
  [ ${#containers[@]} -eq 0 ] || buildah rm "${containers[@]}" >/dev/null
  rm -rf "$work"
}
trap clean_up EXIT

declare -A container
for target in cloud region simulator edge; do
  buildah bud --format docker --layers --target "$target" --tag "spanwise-$target" "$@" .
  container[$target]=$(buildah from --pull-never "spanwise-$target")
  containers+=("${container[$target]}")
done

within() { buildah run --volume "$work:/etc/spanwise" "${container[$1]}" -- "${@:2}"; }
start() {
  set -m # a process group for each, which clean_up signals
  buildah run --volume "$work:/etc/spanwise" "${container[$1]}" -- spanwise "${@:2}" </dev/null &
  set +m
}
eventually() {
  for _ in $(seq 60); do "$@" 2>/dev/null && return; sleep 3; done
  "$@"
}
has_stored() { within edge spanwise status --node gateway-1 --json | grep -q '"blocks": *[1-9]'; }
knows_gateway() { within cloud spanwise status --json | grep -q gateway-1; }

chown 10001:10001 "$work"
for target in cloud region simulator edge; do
  [ "$(within "$target" id -u)" = 10001 ]
  torch=$(within "$target" python -c "import importlib.util as i; print(bool(i.find_spec('torch')))")
  [ "$torch" = "$([ "$target" = edge ] && echo True || echo False)" ]
done

within cloud spanwise init . --regions 1 --gateways 1 --port "$port" --broker-port $((port + 9))
printf '\n[unusual_frames]\nenabled = false\n' >>"$work/gateway-1.toml" # so it downloads nothing
start simulator broker --port $((port + 9))
start cloud cloud cloud.toml
start region region region-1.toml
start edge gateway gateway-1.toml
eventually within cloud spanwise ready cloud.toml
eventually within region spanwise ready region-1.toml
eventually within edge spanwise ready gateway-1.toml
start simulator simulate simulator.toml
eventually has_stored
eventually knows_gateway
echo "Every image serves."
