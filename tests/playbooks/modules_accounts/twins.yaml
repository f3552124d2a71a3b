ignore: ['/id_ed25519', '^/srv/key']
