#!/usr/bin/env bash
# Prints the path of each program named, installing it first if need be.
#
#   tests/tools.sh etcd kube-apiserver
#
# It looks in KUBEBUILDER_ASSETS, on PATH and in its cache. Failing that it installs from
# conda-forge, or else downloads the makers' release and checks its SHA-256. A Python program
# always comes from PyPI, at a pinned version, into a virtual environment in the cache.
#
#   LIFEBOAT_TOOLS          the cache (default: $XDG_CACHE_HOME/lifeboat/tools)
#   LIFEBOAT_TOOLS_MIRROR   fetch https://HOST/PATH from MIRROR/HOST/PATH instead
set -euo pipefail

cache=${LIFEBOAT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/lifeboat/tools}
os=$(uname -s | tr '[:upper:]' '[:lower:]')
cpu=$(uname -m)
case $cpu in
x86_64) arch=amd64 ;;
aarch64 | arm64) arch=arm64 ;;
*) arch=$cpu ;;
esac

say() { printf 'tools: %s\n' "$*" >&2; }

# The table of programs. For $1 it sets:
#   package  the conda-forge package
#   inside   the program's path in that package
#   url      the makers' release: the program itself, or a tar archive that holds it
#   member   the program's path in that archive
#   sum      the release's SHA-256, or the URL of a file that lists it
#   pypi     the PyPI requirement
describe() {
  package='' inside=bin/$1 url='' member='' sum='' pypi=''
  case $1 in
  actionlint)
    local release=https://github.com/rhysd/actionlint/releases/download/v1.7.12
    package=actionlint
    url=$release/actionlint_1.7.12_${os}_$arch.tar.gz
    member=actionlint
    sum=$release/actionlint_1.7.12_checksums.txt
    ;;
  cfn-lint)
    pypi='cfn-lint==1.64.0'
    ;;
  etcd)
    local release=https://github.com/etcd-io/etcd/releases/download/v3.6.5
    package=etcd
    url=$release/etcd-v3.6.5-$os-$arch.tar.gz
    member=etcd-v3.6.5-$os-$arch/etcd
    sum=$release/SHA256SUMS
    ;;
  helm)
    package=kubernetes-helm=4
    url=https://get.helm.sh/helm-v4.2.0-$os-$arch.tar.gz
    member=$os-$arch/helm
    sum=$url.sha256sum
    ;;
  kube-apiserver | kube-controller-manager | kube-proxy | kube-scheduler | kubelet)
    package=kubernetes-server=1.34
    url=https://dl.k8s.io/release/v1.34.3/bin/$os/$arch/$1
    sum=$url.sha256
    ;;
  kubectl)
    package=kubernetes-client=1.34
    url=https://dl.k8s.io/release/v1.34.3/bin/$os/$arch/kubectl
    sum=$url.sha256
    ;;
  kustomize)
    local release=https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv5.8.1
    package=kustomize
    url=$release/kustomize_v5.8.1_${os}_$arch.tar.gz
    member=kustomize
    sum=$release/checksums.txt
    ;;
  moto_server)
    pypi='moto[server]==5.2.7'
    ;;
  prometheus)
    local release=https://github.com/prometheus/prometheus/releases/download/v2.34.0
    package=prometheus
    url=$release/prometheus-2.34.0.$os-$arch.tar.gz
    member=prometheus-2.34.0.$os-$arch/prometheus
    sum=$release/sha256sums.txt
    ;;
  shellcheck)
    package=shellcheck
    url=https://github.com/koalaman/shellcheck/releases/download/v0.10.0/shellcheck-v0.10.0.$os.$cpu.tar.xz
    member=shellcheck-v0.10.0/shellcheck
    # Its releases carry no checksum file.
    case $os.$cpu in
    linux.x86_64) sum=6c881ab0698e4e6ea235245f22832860544f17ba386442fe7e9d629f8cbedf87 ;;
    linux.aarch64) sum=324a7e89de8fa2aed0d0c28f3dab59cf84c6d74264022c00c22af665ed1a09bb ;;
    esac
    ;;
  terraform-provider-aws)
    package=terraform-provider-aws=6.46.0
    inside=plugins/registry.terraform.io/hashicorp/aws/6.46.0/${os}_$arch/$1_v6.46.0
    ;;
  tofu)
    local release=https://github.com/opentofu/opentofu/releases/download/v1.11.5
    package=opentofu=1.11
    url=$release/tofu_1.11.5_${os}_$arch.tar.gz
    member=tofu
    sum=$release/tofu_1.11.5_SHA256SUMS
    ;;
  esac
}

venv() { echo "$cache/venv/${pypi//[^a-z0-9.]/-}"; }

# Prints the path of $1 if it is already here.
locate() {
  if [[ -n $pypi ]]; then
    [[ -e $(venv)/.complete ]] && echo "$(venv)/bin/$1"
  elif [[ -n ${KUBEBUILDER_ASSETS:-} && -x $KUBEBUILDER_ASSETS/$1 ]]; then
    echo "$KUBEBUILDER_ASSETS/$1"
  elif type -P "$1"; then
    return
  elif [[ -x $cache/bin/$1 ]]; then
    echo "$cache/bin/$1"
  else
    return 1
  fi
}

from_conda() {
  local conda prefix=$cache/conda/${package//=/-}
  [[ -n $package ]] || return 1
  # The marker tells a whole installation from an interrupted one.
  if [[ ! -e $prefix/.complete ]]; then
    conda=$(type -P micromamba || type -P conda) || return 1
    say "installing $package from conda-forge"
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
      "$package" >&2 || return 1
    touch "$prefix/.complete"
  fi
  [[ -x $prefix/$inside ]] && ln -sf "$prefix/$inside" "$cache/bin/$1"
}

from_pypi() {
  [[ -n $pypi ]] || return 1
  say "installing $pypi from PyPI"
  python3 -m venv --clear "$(venv)" >&2 &&
    "$(venv)/bin/pip" install --quiet --disable-pip-version-check "$pypi" >&2 &&
    touch "$(venv)/.complete"
}

fetch() {
  local from=$1
  [[ -z ${LIFEBOAT_TOOLS_MIRROR:-} ]] || from=$LIFEBOAT_TOOLS_MIRROR/${from#https://}
  curl --fail --silent --show-error --location --retry 2 --connect-timeout 20 --output "$2" "$from" || {
    say "cannot download $from"
    return 1
  }
}

sha256() {
  if type -P sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$1" | awk '{ print $1 }'
}

from_release() {
  local work=$cache/partial file=${url##*/} expected=$sum actual
  [[ -n $url && -n $sum ]] || return 1
  say "downloading $file"
  rm -rf "$work" && mkdir "$work" && fetch "$url" "$work/$file" || return 1
  if [[ $sum == https://* ]]; then
    fetch "$sum" "$work/sums" || return 1
    expected=$(awk -v file="$file" 'NF == 1 || $2 == file { print $1; exit }' "$work/sums")
  fi
  actual=$(sha256 "$work/$file")
  if [[ $actual != "$expected" ]]; then
    say "$file has the checksum $actual, but its makers give ${expected:-none}"
    return 1
  fi
  if [[ -n $member ]]; then
    tar -xf "$work/$file" -C "$work" "$member" || return 1
  fi
  chmod +x "$work/${member:-$file}" && mv "$work/${member:-$file}" "$cache/bin/$1"
}

install() (
  mkdir -p "$cache/bin" || exit 1
  # Several test processes can start at once on a new machine.
  exec 9>"$cache/lock"
  if type -P flock >/dev/null; then flock 9; fi
  trap 'rm -rf "$cache/partial"' EXIT
  locate "$1" >/dev/null || from_pypi || from_conda "$1" || from_release "$1"
)

for program in "$@"; do
  describe "$program"
  locate "$program" || { install "$program" && locate "$program"; } || {
    advice='Put it on PATH or in KUBEBUILDER_ASSETS.'
    [[ -z $pypi ]] || advice='It needs python3, with venv and pip.'
    say "$program is missing and could not be installed. $advice"
    exit 1
  }
done
