# shellcheck shell=sh
# The CNI plugins in /opt/cni/bin are copies of staged files, and are known by their content.

# is_copy_of ORIGINAL FILE
is_copy_of() {
  [ -f "$1" ] && [ ! -L "$2" ] && [ -f "$2" ] || return
  if command -v cmp >/dev/null; then cmp -s "$1" "$2"; else [ "$(sha256sum <"$1")" = "$(sha256sum <"$2")" ]; fi
}

# Of any release, since a run may have been killed between the record and the copy.
is_staged_copy() {
  for original in /opt/provision/bin/*/"${1##*/}"; do ! is_copy_of "$original" "$1" || return 0; done
  return 1
}
