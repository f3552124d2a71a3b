# shellcheck shell=sh
# Where CRI-O is the runtime, these take the place of the functions in images.sh. It cannot import,
# so images go to a store on the host, from which it pulls them: now, and if it ever loses them.
if [ -f /etc/crio/crio.conf.d/10-provision.conf ]; then
  STORE=/opt/provision/images
  # A line for each image: its name and its digest.
  INDEX=$STORE/index

  installed() { [ -S /run/crio/crio.sock ] && [ -f "$INDEX" ]; }

  cri() { /usr/local/bin/crictl --runtime-endpoint unix:///run/crio/crio.sock --timeout 60s "$@"; }

  list_images() { cri images --verbose; }

  usable_images() {
    list_images | while read -r key value; do
      case $key in
        ID:) names='' digests='' ;;
        RepoTags:) names="$names $value" ;;
        RepoDigests:) names="$names $value" digests="$digests ${value#*@}" ;;
        Pinned:) for name in $names; do for digest in $digests; do echo "$name $digest"; done; done ;;
      esac
    done | grep -xFf "$INDEX" | sort -u
  }

  stored_blobs() { for blob in "$STORE"/blobs/*; do [ ! -f "$blob" ] || echo "sha256:${blob##*/}"; done; }

  # CRI-O checks each blob against its digest as it pulls.
  store_blobs() {
    rm -rf "$STORE/new" && mkdir "$STORE/new" && tar -x --no-same-owner -f - -C "$STORE/new" || exit
    set -- "$STORE"/new/blobs/sha256/*
    [ ! -f "$1" ] || { chmod 444 "$@" && sync -d "$@" && mv -f "$@" "$STORE/blobs"; } || exit
    rm -rf "$STORE/new"
  }

  # declare_images LINES: puts them in the index, and returns once CRI-O goes by it.
  declare_images() {
    { printf '%s\n' "$1" && { [ ! -f "$INDEX" ] || cat "$INDEX"; }; } | LC_ALL=C sort -s -u -k 1,1 >"$INDEX.new" &&
      sync -d "$INDEX.new" "$STORE/blobs" && mv -fT "$INDEX.new" "$INDEX" || exit
    beacon=$(/usr/local/libexec/provision/declare-images) && systemctl reload crio.service || exit
    deadline=$(($(date +%s) + 30))
    until said=$(cri pull "$beacon" 2>&1); printf '%s\n' "$said" | grep -q 'is blocked'; do
      [ "$(date +%s)" -lt "$deadline" ] || { echo "CRI-O has not reloaded its registries: $said" >&2 && exit 1; }
      sleep 0.1
    done
  }

  # Steps that load images on one host take turns.
  import() {
    umask 022 && mkdir -p "$STORE/blobs" && exec 8<"$STORE" && flock 8 || exit
    store_blobs
    declare_images "$1" </dev/null
    printf '%s\n' "$1" | while read -r name _; do cri pull "$name" </dev/null || exit; done
  }
fi
