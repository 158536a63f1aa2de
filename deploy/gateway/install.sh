#!/usr/bin/env bash
# Installs or upgrades a gateway from the bundle that holds this file. Run it as root.
set -euo pipefail
cd "$(dirname "$0")"
umask 022
sha256sum --check --quiet SHA256SUMS

# Each install has its own folder, so one that fails leaves the gateway as it was.
release=$(mktemp --directory /opt/spanwise-XXXXXX)
trap 'rm -rf "$release"' ERR
chmod 755 "$release"
python3 -m venv "$release"
"$release/bin/pip" install --quiet --no-index wheels/*.whl
"$release/bin/spanwise" --help >/dev/null
trap - ERR
former=$(readlink /opt/spanwise || true)
ln --symbolic --force --no-target-directory "$release" /opt/spanwise

id spanwise >/dev/null 2>&1 ||
  useradd --system --user-group --home-dir /var/lib/spanwise --shell /usr/sbin/nologin spanwise
install --directory --owner spanwise --group spanwise --mode 700 /var/lib/spanwise
install -D --mode 644 --target-directory /etc/systemd/system spanwise-*.service
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  systemctl try-restart spanwise-broker spanwise-gateway
fi
case $former in /opt/spanwise-*) rm -rf "$former" ;; esac

cat <<'END'
Installed. On a new gateway, run:
  runuser -u spanwise -- /opt/spanwise/bin/spanwise join CODE --dir /var/lib/spanwise
  systemctl enable --now spanwise-broker    # unless the site has a broker
  systemctl enable --now spanwise-gateway
END
