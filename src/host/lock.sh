# shellcheck shell=sh disable=SC2154
# Holds the lock $file for $holder while lines keep arriving, each within $lease seconds.
# Prints the membership on one line and then "held", or "busy" and the other holder.
exec 9>>"$file" || exit

# A holder that is alive rewrites the file every few seconds. One that is not loses its lease.
first_seen=$(stat -c %y "$file")
waited=0
until flock --timeout 1 9; do
  waited=$((waited + 1))
  if [ "$(stat -c %y "$file")" != "$first_seen" ] || [ "$waited" -gt $((lease + 10)) ]; then
    read -r other <"$file"
    if [ -n "$other" ]; then echo "busy $other" && exit; fi
    [ "$waited" -le $((lease + 10)) ] || { echo 'busy another process' && exit; }
  fi
done

echo "roster $(tr -d '\n' 2>/dev/null <"$roster")"
while printf '%s\n' "$holder" >"$file" && echo held; do
  timeout --foreground "$lease" sh -c 'read -r _' 9>&- || break
done
: >"$file"
