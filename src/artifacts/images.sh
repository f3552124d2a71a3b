# shellcheck shell=sh
# Images in the part of containerd that the kubelet sees.

PINNED='io.cri-containerd.pinned'

# ctr would wait for a socket that is not there. Until our link is, that may be the socket of another.
installed() { [ -x "${PATH%%:*}/ctr" ] && [ -S "$CONTAINERD_ADDRESS" ]; }

# With one thread, ctr takes a third less CPU and no longer.
ask() { GOMAXPROCS=1 timeout 60 ctr --connect-timeout 5s --namespace k8s.io "$@"; }

list_images() { ask images check; }

stored_blobs() { ask content ls --quiet; }

# Prints name and digest of each pinned image that is whole, unpacked and known to the CRI.
usable_images() {
  ask images check "labels.\"$PINNED\"==pinned,labels.\"io.cri-containerd.image\"==managed" |
    while read -r name _ digest status rest; do
      if [ "$status" = complete ] && [ "${rest##* }" = true ]; then echo "$name $digest"; fi
    done
}

# import LINES: reads an archive of the images that they name, as usable_images would.
# The transfer service would take twice the CPU of --local.
# The pin comes last, and keeps the kubelet from collecting what no registry could give back.
import() {
  GOMAXPROCS=1 ctr --namespace k8s.io images import --local - || exit
  printf '%s\n' "$1" | while read -r name _; do ask images label "$name" "$PINNED=pinned" </dev/null || exit; done
}

# remove_images NAME...: one that a container still runs from is only unpinned, for the kubelet to collect.
remove_images() {
  tasks=$(ask tasks ls --quiet) && containers=$(ask containers ls) || exit
  running=$(printf '%s\n' "$containers" | while read -r id image _; do
    case $tasks in *"$id"*) echo "$image" ;; esac
  done)
  for name; do
    images=$(ask images ls) || exit
    digest=$(printf '%s\n' "$images" | while read -r other _ digest _; do [ "$other" != "$name" ] || echo "$digest"; done)
    names=$(printf '%s\n' "$images" | while read -r other _ its _; do [ "$its" != "$digest" ] || echo "$other"; done)
    # The CRI has given it names by its id and digest, which would keep the content. Another tag needs them.
    aliases=$(printf '%s\n' "$names" | grep -vxF "$name")
    ! printf '%s\n' "$aliases" | grep -qvE '(^|@)sha256:' || aliases=''
    # shellcheck disable=SC2086 # several names
    if printf '%s\n' "$running" | grep -qxF "$(printf '%s\n' $aliases "$name")"; then
      for each in $aliases "$name"; do ask images label "$each" "$PINNED=" || exit; done
    else
      ask images rm --sync $aliases "$name" || exit
    fi
  done
}

# await_images COUNT LINES: until usable_images prints them. The CRI hears of an import by an event.
await_images() {
  deadline=$(($(date +%s) + 30))
  until [ "$(usable_images | grep -cxF "$2")" -eq "$1" ]; do
    if [ "$(date +%s)" -ge "$deadline" ]; then
      list_images >&2
      exit 1
    fi
    sleep 0.1
  done
}
