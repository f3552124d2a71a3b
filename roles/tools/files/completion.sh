# Managed by provision.
# shellcheck shell=bash disable=SC2034,SC2317,SC2329 # the programs' own scripts use these names

# A program is asked for its script at the first Tab, so a login costs nothing and an upgrade leaves nothing stale.
__provision_complete() {
  local program=kubectl
  [[ ${1##*/} != helm ]] || program=helm
  declare -F "__start_$program" >/dev/null || eval "$("$program" completion bash)"
  # The two functions that those scripts need of the package bash-completion, where it is missing.
  declare -F _filedir >/dev/null || _filedir() { compopt -o default; }
  declare -F _get_comp_words_by_ref >/dev/null || _get_comp_words_by_ref() {
    local line=${COMP_LINE:0:COMP_POINT}
    IFS=$' \t' read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=('')
    cword=$((${#words[@]} - 1))
    cur=${words[cword]} prev=${words[cword - 1]}
  }
  "__start_$program" "$@"
}
