by_family: debian
