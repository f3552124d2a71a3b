# A reload drops what is not permanent, and old versions empty iptables too. Only a new zone or policy needs one.
- name: Put the policies in force
  shell: |
    # With a fault in any of its files, a reload would close the host to all.
    firewall-cmd --check-config || exit
    [ "$(firewall-cmd --zone provision --list-sources)" = "$(firewall-offline-cmd --zone provision --list-sources)" ] ||
      exec firewall-cmd --reload
    for policy in provision-host provision-pods; do
      live=$(firewall-cmd --policy "$policy" --list-rich-rules) || exec firewall-cmd --reload
      wanted=$(firewall-offline-cmd --policy "$policy" --list-rich-rules) || exit
      # change VERB RULES OTHERS: for each of RULES that is not among OTHERS.
      change() {
        printf '%s\n' "$2" | grep -vxF -e "$3" -e '' | while IFS= read -r rule; do
          firewall-cmd --quiet --policy "$policy" "--$1-rich-rule" "$rule" || exit
        done
      }
      change add "$wanted" "$live" && change remove "$live" "$wanted" || exit
    done
