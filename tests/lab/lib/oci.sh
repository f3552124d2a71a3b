# shellcheck shell=bash
# Reads and writes an OCI image layout. The same files always give the same digests.

OCI_TYPE=application/vnd.oci.image

oci_init() {
  mkdir -p "$1/blobs/sha256"
  echo '{"imageLayoutVersion":"1.0.0"}' >"$1/oci-layout"
  [ -e "$1/index.json" ] || echo '{"schemaVersion":2,"manifests":[]}' >"$1/index.json"
}

# oci_blob LAYOUT MEDIA_TYPE: stores standard input and prints its descriptor.
oci_blob() {
  local new=$1/blobs/new sum
  sum=$(tee "$new" | sha256sum)
  sum=${sum%% *}
  printf '{"mediaType":"%s","digest":"sha256:%s","size":%d}\n' "$2" "$sum" "$(stat -c %s "$new")"
  mv "$new" "$1/blobs/sha256/$sum"
}

# oci_layer LAYOUT DIR: uncompressed, since the hosts are short of CPU and not of bandwidth.
oci_layer() {
  tar -C "$2" --format=gnu --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf - . |
    oci_blob "$1" "$OCI_TYPE.layer.v1.tar"
}

# oci_image LAYOUT NAME CONFIG_JSON LAYER...: prints the digest of the manifest.
oci_image() {
  local layout=$1 name=$2 settings=$3 config manifest
  shift 3
  config=$(jq -cjn --argjson settings "$settings" '{
      architecture: "amd64", os: "linux",
      config: ({Env: ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]} + $settings),
      rootfs: {type: "layers", diff_ids: [$ARGS.positional[].digest]}
    }' --jsonargs "$@" | oci_blob "$layout" "$OCI_TYPE.config.v1+json")
  manifest=$(jq -cjn --arg type "$OCI_TYPE.manifest.v1+json" --argjson config "$config" \
    '{schemaVersion: 2, mediaType: $type, config: $config, layers: $ARGS.positional}' --jsonargs "$@" |
    oci_blob "$layout" "$OCI_TYPE.manifest.v1+json")
  jq --arg name "$name" --argjson manifest "$manifest" '
    "org.opencontainers.image.ref.name" as $key
    | .manifests |= (map(select(.annotations[$key] != $name))
      + [$manifest + {annotations: {"io.containerd.image.name": $name, ($key): $name}}]
      | sort_by(.annotations[$key]))' "$layout/index.json" >"$layout/index.new"
  mv "$layout/index.new" "$layout/index.json"
  jq -r .digest <<<"$manifest"
}

# oci_export LAYOUT NAME: prints an archive of that one image.
oci_export() (
  index=$(mktemp -d)
  trap 'rm -r "$index"' EXIT
  jq --arg name "$2" '.manifests |= map(select(.annotations["io.containerd.image.name"] == $name))' \
    "$1/index.json" >"$index/index.json"
  manifest=$(jq -r '.manifests[0].digest' "$index/index.json")
  mapfile -t blobs < <(jq -r '.config.digest, .layers[].digest' "$1/blobs/sha256/${manifest#*:}")
  blobs+=("$manifest")
  tar -cf - -C "$index" index.json -C "$1" oci-layout "${blobs[@]/sha256:/blobs/sha256/}"
)
