#!/bin/sh
# Managed by provision.
# Writes what CRI-O must know of the images in the store's index: that they are pinned, and where they are.
# Prints a name that is blocked by these very files, so that a pull of it shows whether CRI-O has read them.
set -eu
index=/opt/provision/images/index
registries=/etc/containers/registries.conf.d
server=127.0.0.1:7446
[ -f "$index" ] || exit 0
exec 9<"$registries"
flock 9
beacon=$server/index-$(sha256sum <"$index" | cut -c 1-16)

pins() {
  printf '[crio.image]\npinned_images = [\n'
  while read -r name _; do printf '  "%s",\n' "$name"; done <"$index"
  echo ']'
}

# The table of one registry in provision.conf.
declared() { sed -n "\\|^location = \"$1\"\$|,/^]/p" "$registries/provision.conf"; }

# A repository's table hides its registry's, so it repeats that one after the store.
sources() {
  printf '[[registry]]\nlocation = "%s"\nblocked = true\n' "$beacon"
  sed 's/[@ ].*//; s|:[^:/]*$||' "$index" | sort -u | while read -r repository; do
    printf '\n[[registry]]\nlocation = "%s"\n' "$repository"
    declared "${repository%%/*}" | sed -n '/^insecure/p'
    printf 'mirror = [\n  {location = "%s/%s", insecure = true},\n' "$server" "$(echo "$repository" | tr : _)"
    declared "${repository%%/*}" | sed -n "s|^\\(  {location = \"[^\"]*\\)\"|\\1/${repository#*/}\"|p"
    echo ']'
  done
}

# write FILE FUNCTION: CRI-O would read a half-written file in its own folder, whatever its name.
write() {
  new=${1%/*/*}/.provision-new
  { echo '# Managed by provision.' && "$2"; } >"$new"
  chmod 644 "$new"
  sync -d "$new"
  mv -fT "$new" "$1"
}

write /etc/crio/crio.conf.d/20-provision-images.conf pins
write "$registries/provision-images.conf" sources
echo "$beacon"
