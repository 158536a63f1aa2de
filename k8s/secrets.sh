#!/usr/bin/env bash
# Makes a Secret of each folder that `spanwise provision` wrote. The operator's two stay here.
set -euo pipefail
fleet=${1:?usage: secrets.sh FOLDER}

kubectl apply --filename "$(dirname "$0")/namespace.yaml"
for folder in "$fleet"/*/; do
  name=$(basename "$folder")
  case $name in operator | admin) continue ;; esac
  kubectl create secret generic "$name" --from-file "$folder" --dry-run=client --output yaml |
    kubectl apply --server-side --namespace spanwise --filename -
done
