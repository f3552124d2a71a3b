# shellcheck shell=bash
# The blank disk with Debian's Docker ready to install: dpkg -i /srv/docker/*.deb

build_docker_disk() {
  local root=$1
  mkdir -p "$root.packages/partial"
  build_blank_disk "$root" '' --customize-hook="APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG \
    apt-get -qq install --download-only -o Dir::Cache::archives=$root.packages docker.io docker-cli"
  mkdir "$root/srv/docker"
  mv "$root.packages"/*.deb "$root/srv/docker"
  rm -r "$root.packages"
}
