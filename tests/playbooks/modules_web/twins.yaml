prepare: |
  mkdir -p /tmp/web/deb/DEBIAN /srv/t/folder && cd /tmp/web
  seq 100000 >data; sha256sum data >sums; touch -d 2020-01-01 data; tar -czf pack.tgz data
  printf 'Package: demo\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: test\n' >deb/DEBIAN/control
  dpkg-deb -b deb demo.deb
  new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
  $new -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
  $new -subj /CN=localhost -keyout tls.key -out tls.pem -CA ca.pem -CAkey ca.key \
    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
  cat >server.py <<'END'
  import http.server, json, ssl, threading
  class Handler(http.server.SimpleHTTPRequestHandler):
      def reply(self, status, body=b"", **headers):
          self.send_response(status)
          for name, value in {**headers, "Content_Length": len(body)}.items():
              self.send_header(name.replace("_", "-"), value)
          self.end_headers()
          self.wfile.write(body)
      def do_GET(self):
          if self.path == "/moved": self.reply(302, Location="/sums")
          elif self.path.startswith("http:"): self.reply(200, b"by proxy " + self.path.encode())
          else: super().do_GET()
      def do_POST(self):
          body = self.rfile.read(int(self.headers["Content-Length"])).decode()
          if not self.headers["Authorization"]: return self.reply(401, WWW_Authenticate='Basic realm="x"')
          seen = [body] + [self.headers[name] for name in ("Content-Type", "Authorization", "X-Extra")]
          self.reply(201, json.dumps(seen).encode(), Content_Type="application/json")
  plain, secure = (http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler) for port in (8080, 8443))
  context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
  context.load_cert_chain("tls.pem", "tls.key")
  secure.socket = context.wrap_socket(secure.socket, server_side=True)
  threading.Thread(target=plain.serve_forever).start()
  secure.serve_forever()
  END
  systemd-run -q -d "$(readlink -f /usr/bin/python3)" server.py
