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

  # declare_images LINES: makes them the index, and returns once CRI-O goes by it. A name's first line counts.
  declare_images() {
    printf '%s\n' "$1" | LC_ALL=C sort -s -u -k 1,1 >"$INDEX.new" &&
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
    declare_images "$(printf '%s\n' "$1" && { [ ! -f "$INDEX" ] || cat "$INDEX"; })" </dev/null
    printf '%s\n' "$1" | while read -r name _; do cri pull "$name" </dev/null || exit; done
  }

  # with_parts SUMS: those, and the blobs that they name. Only a small blob can be a manifest.
  with_parts() {
    for sum in $1; do
      echo "$sum"
      find "$STORE/blobs/$sum" -size -4096k -exec grep -aoE '[0-9a-f]{64}' {} + 2>/dev/null
    done
  }

  # Once they are unpinned, the kubelet collects CRI-O's own copies. crictl would remove all of an image's tags.
  remove_images() {
    umask 022 && exec 8<"$STORE" && flock 8 || exit
    declare_images "$(while read -r name digest; do
      case " $* " in *" $name "*) ;; *) echo "$name $digest" ;; esac
    done <"$INDEX")" </dev/null
    # From an index to its manifests, and from those to their layers.
    needed=$(with_parts "$(with_parts "$(sed 's/.*sha256://' "$INDEX")")")
    for blob in "$STORE"/blobs/*; do
      case $needed in *"${blob##*/}"*) ;; *) rm -f "$blob" || exit ;; esac
    done
  }
fi
