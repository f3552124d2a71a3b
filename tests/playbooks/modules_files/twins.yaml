ignore: ['~$']
prepare: |
  mkdir -p /srv/t/deep/er /srv/t/out /srv/t/zip /srv/pack/top/bin && cd /srv
  echo old >t/kept; echo x >t/deep/er/f; echo y >t/deep/.hidden; ln -s f t/deep/er/l
  echo tool >pack/top/bin/tool; echo doc >pack/top/README
  find pack -exec touch -d 2020-01-01 {} +
  tar -C pack -czf /tmp/pack.tgz top
  (cd pack && python3 -m zipfile -c /tmp/pack.zip top)
