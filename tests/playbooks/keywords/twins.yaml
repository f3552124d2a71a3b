hosts: 3
runs: [[]]
