port: 80
next: "{{ port + 1 }}"
broken: "{{ nowhere }}"
word: "no"
nothing:
empty: []
numbers: [3, 1, 2]
names: [bob, Ann, ann, Cy]
lines: "one\n\ntwo\n"
raw: !unsafe "{{ port }}"
condition: port > 1
maybe: "{{ nowhere | default(omit) }}"
map: {a: [1, 2], b: {c: x}}
own: {base: /srv, data: "{{ own.base }}/data", bad: "{{ nowhere }}"}
by_port: {80: http}
users:
  - {name: ann, uid: 2, team: ops, keys: [a, b], shell: /bin/sh}
  - {name: Bob, uid: 1, team: dev, keys: [c]}
  - {name: cy, uid: 3, team: Ops, keys: []}
prose: >-
  The quick brown fox jumps over a well-known lazy dog and keeps running, far past the eightieth column of
  this line, until  it meets supercalifragilisticexpialidocious words
odd_texts: ["", " a", "a ", "a: b", "a:b", "a #b", "a#b", "-", "- a", "-a", "yes", "y", "1", "1.5", "1e3", "0644", "1:30",
  "null", "~", "2020-01-01", "it's", 'say "hi"', "a\nb", "a\n", "a\n\nb\n", "a \nb", "a\tb", "é", "😀", "*", "a,b", "[a]",
  "@a", "=", "---", "a\\b", "?", "\e[0m", "http://a/b?c", "10.0.0.1", "%a", "\u00a0"]
nested: {list: [{a: 1, b: [1, [2, 3]]}, [x, {y: z}], [], {}], none: null, flag: true, real: 1.5, Z: {}}
networks: [10.1.2.0/24, 10.1.2.3/24, 10.1.2.255/24, 8.8.8.8/31, 8.8.8.8/32, "2a00::/64", "fd00::5/120"]
addresses: [192.168.0.1, 127.0.0.1, 169.254.1.1, 224.0.0.1, "::ffff:1.2.3.4", "fe80::1"]
