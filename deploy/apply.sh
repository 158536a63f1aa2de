#!/usr/bin/env bash
# Makes Compose run a plan: writes its compose file beside it, and replaces the containers whose
# part of the plan has changed. With no plan, it applies the demo's.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
if [ $# -eq 0 ] || [ "$1" -ef "$checkout/deploy/compose/plan.toml" ]; then
  cd "$checkout"
  checkout=. plan=./deploy/compose/plan.toml
else
  cd "$(dirname "$1")"
  plan=./$(basename "$1")
  [ ! . -ef "$checkout" ] || { echo "Put $1 in a folder of its own." >&2; exit 1; }
fi
[ -f "$plan" ] || { echo "There is no $1." >&2; exit 1; }

compose=(docker compose) wait=(--wait)
docker compose version >/dev/null 2>&1 || compose=(docker-compose) wait=()

docker build --target simulator --tag spanwise-tools "$checkout"
written=$(docker run --rm --interactive --network none spanwise-tools \
  compose - --checkout "$checkout" --plan-at "$plan" < "$plan")
printf '%s\n' "$written" > docker-compose.yml
# Volumes are named after the project, which would otherwise take the folder's name.
[ -e .env ] || echo COMPOSE_PROJECT_NAME=spanwise > .env

"${compose[@]}" --profile admin build
"${compose[@]}" up --detach --remove-orphans ${wait[@]+"${wait[@]}"}
