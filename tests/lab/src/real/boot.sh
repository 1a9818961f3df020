#!/usr/bin/env bash
# The first process of a real node, in namespaces of its own and in a folder for its files.
#
#   NAME, ADDRESS, PROVIDER_ID, LABELS   the Node's
#   PODS, ALL_PODS                       the address ranges of its pods, and of the cluster's
#   FILES                                holds bin/ and images/
#   KUBECONFIG
set -euo pipefail
: "${NAME:?}" "${ADDRESS:?}" "${PROVIDER_ID:?}" "${LABELS:?}" "${PODS:?}" "${ALL_PODS:?}" "${FILES:?}"
[[ $$ == 1 ]] || { echo 'this must be the first process of its namespaces' && exit 1; }
PATH=$FILES/bin:$PATH

# Makes the machine's root file system, cgroups and kernel settings read-only in this namespace.
protect_the_machine() {
  local path
  for path in /run /var/lib /var/log /opt; do
    mount -t tmpfs tmpfs "$path"
  done
  mount -o remount,bind,ro /

  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  # A kubelet does not start unless it can set these, so it gets copies.
  for path in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$path" >"/run/${path##*/}"
    mount --bind "/run/${path##*/}" "/proc/sys/$path"
  done

  # crun refuses a mixture of cgroup versions.
  if mountpoint --quiet /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
  findmnt --submounts --list --noheadings --output TARGET /sys | while read -r path; do
    mount -o remount,bind,ro "$path"
  done
  mount --make-rshared /
}

configure() {
  printf '#!/bin/sh\nexec crun --cgroup-manager=disabled "$@"\n' >runtime
  chmod +x runtime

  # Some of the plugins that are left out would load kernel modules.
  cat >containerd.toml <<TOML
version = 2
disabled_plugins = [
  "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs",
]
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
sandbox_image = "lab.invalid/pause:lab"
cni = {bin_dir = "$FILES/bin", conf_dir = "$PWD/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "$PWD/runtime"}
TOML

  mkdir cni
  cat >cni/lab.conflist <<JSON
{"cniVersion": "0.4.0", "name": "lab", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "$PODS", "routes": [{"dst": "0.0.0.0/0"}]}}
]}
JSON

  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: $PROVIDER_ID
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
YAML
}

protect_the_machine
hostname "$NAME"
echo 1 >/proc/sys/net/ipv4/ip_forward
configure

containerd --config containerd.toml &>containerd.log &
until [[ -S /run/containerd/containerd.sock ]]; do
  kill -0 $!
  sleep 0.1
done
for image in "$FILES"/images/*.tar; do
  ctr --namespace k8s.io images import "$image"
done

kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$ADDRESS" --node-labels "$LABELS" \
  --v 2 &>kubelet.log &
# With these zeros it leaves the kernel's connection tracking as it is.
kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override "$NAME" --cluster-cidr "$ALL_PODS" \
  --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
  --conntrack-tcp-timeout-close-wait 0 &>kube-proxy.log &

# The node ends with the first of the three that does.
wait -n
