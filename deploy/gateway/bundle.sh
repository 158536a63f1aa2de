#!/usr/bin/env bash
# Gathers all that a gateway needs into a new folder, for install.sh to use with no network.
# Run it on a connected machine with the gateway's architecture, Linux release and exact Python.
set -euo pipefail
bundle=$(realpath "${1:?usage: bundle.sh FOLDER [EXTRA...]}")
cd "$(dirname "$0")/../.."
mkdir "$bundle"
python3 deploy/requirements.py privacy "${@:2}" > "$bundle/requirements.txt"

gather() { python3 -m pip wheel --wheel-dir "$bundle/wheels" --constraint constraints.txt "$@"; }
gather --no-deps --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}" torch
gather --requirement "$bundle/requirements.txt" "$bundle"/wheels/torch-*.whl .

cp deploy/gateway/{install.sh,*.service} "$bundle"
cd "$bundle"
sha256sum wheels/* > SHA256SUMS
