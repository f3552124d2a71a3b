hosts: 3
