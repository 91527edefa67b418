//! Real servers and clients: only request-and-reply traffic is reported as a stall.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::common::*;

/// nginx and Redis, in a cgroup of their own.
struct Servers {
    nginx: Process,
    redis: Process,
    /// Those of nginx without and with TLS, of its upstream, and of Redis.
    ports: [u16; 4],
    folder: Scratch,
    cgroup: Cgroup,
}

fn shell(cgroup: &Cgroup, folder: &Scratch, script: &str) -> Process {
    let script = format!("{} {script}", cgroup.enter_in_shell());
    Process::spawn(command("bash -o pipefail -ec").arg(script).current_dir(&folder.path))
}

impl Servers {
    fn start() -> Self {
        let (cgroup, folder) = (Cgroup::new(), Scratch::new());
        let ports = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports @ [plain, secure, upstream, redis] =
            ports.map(|it| it.local_addr().unwrap().port());
        let here = &folder.path;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {here}/temp;"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid {here}/pid; events {{}} http {{ {temporary}
                access_log off; keepalive_timeout 1; ssl_certificate key; ssl_certificate_key key;
                server {{
                    listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl http2; root {here};
                    location /upstream {{ proxy_pass http://127.0.0.1:{upstream}; }}
                    location /upload {{ dav_methods PUT; }}
                    location /logged {{ access_log {here}/log; return 200; }}
                }}
            }}"
        );
        std::fs::write(folder.file("nginx.conf"), settings).unwrap();
        let files = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout - >key
            head -c 20M /dev/zero >large; head -c 256K /dev/zero >small; mkfifo log";
        shell(&cgroup, &folder, files).succeed();
        let nginx = shell(&cgroup, &folder, "exec nginx -e stderr -c $PWD/nginx.conf 3<>log");
        let store = shell(
            &cgroup,
            &folder,
            &format!("exec redis-server --bind 127.0.0.1 --port {redis} --save ''"),
        );
        for port in [plain, redis] {
            wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        }
        Self { nginx, redis: store, ports, folder, cgroup }
    }

    fn watch(&self) -> Watch {
        Watch::start(&format!("--why --slow 300ms --cgroup {}", self.cgroup.path))
    }

    fn client(&self, script: &str) -> Process {
        let [plain, secure, _, redis] = self.ports;
        let names =
            format!("http=http://127.0.0.1:{plain} secure=127.0.0.1:{secure} redis={redis}");
        shell(&self.cgroup, &self.folder, &format!("{names}; exec >/dev/null; {script}"))
    }

    /// It does `steps` between a request and its reply.
    fn upstream(&self, steps: &str) -> Load {
        let listen = format!("{} name upstream; listen 4 {}", self.cgroup.enter(), self.ports[2]);
        let mut upstream =
            Load::paused(&listen, &format!("accept; hear; {steps}; say HTTP/1.0 200 OK"));
        upstream.open_gate();
        upstream
    }
}

#[test]
fn uploads_streams_long_polls_keep_alives_pipelines_tls_and_http2_make_no_stall() {
    let servers = Servers::start();
    let long_poll = servers.upstream("watch 1500");
    let mut collector = Load::paused(
        &format!("{} name collector; listen 4", servers.cgroup.enter()),
        "accept; repeat 5; hear; end",
    );
    let logs = collector.last_report()["port"].int();
    collector.open_gate();
    let watch = servers.watch();
    let clients = [
        "curl -sf -T small --limit-rate 150k $http/upload",
        "curl -sf $http/upstream",
        "curl -sfk --http2 --limit-rate 12M https://$secure/large https://$secure/small",
        "{ printf 'GET /small HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n'; sleep 1.5; } | openssl s_client -quiet -connect $secure",
        "redis-cli -p $redis blpop queue 1.5",
        "redis-cli -p $redis blpop jobs 60 & sleep 1.3; redis-cli -p $redis rpush jobs one; wait",
        "redis-benchmark -p $redis -q -t set -n 5000 -P 16 -c 2",
        "timeout 1.5 redis-cli -p $redis subscribe news || (($? == 124))",
        &format!("for line in 1 2 3 4; do echo $line; sleep 0.4; done >/dev/tcp/127.0.0.1/{logs}"),
    ];
    clients
        .map(|script| servers.client(script))
        .into_iter()
        .for_each(|client| _ = client.succeed());
    let [long_poll, collector] = [long_poll, collector].map(|load| load.finish().remove(0));
    let run = watch.stop();

    // A guest's own files are remote, and its programs are slow enough to keep others waiting.
    let is_false = |stall: &&serde_json::Value| !in_guest() || stall["root"] == "idle";
    let stalls = Vec::from_iter(run.stalls_asleep().into_iter().filter(is_false));
    assert!(stalls.is_empty(), "{stalls:?}");
    assert!(in_guest() || run.all("slow_reply").is_empty(), "{:?}", run.all("slow_reply"));
    if run.sees_replies() && !in_guest() {
        let replies = |pid: u64| &run.process(pid)["replies"];
        assert_eq!(replies(servers.redis.pid.into())["parked"], 2);
        assert!(replies(servers.nginx.pid.into())["parked"].int() >= 1);
        let figures =
            |pid| json!(["count", "parked", "one_way", "latency_ns"].map(|it| &replies(pid)[it]));
        assert_eq!(figures(long_poll["pid"].int()), json!([1, 1, 0, null]));
        assert_eq!(figures(collector["pid"].int()), json!([0, 0, 1, null]));
    }
}

#[test]
fn nginx_is_held_up_by_a_slow_upstream_and_by_a_full_log() {
    let servers = Servers::start();
    let upstream = servers.upstream("sleep 400");
    let mut watch = servers.watch();
    let curl = servers.client("exec curl -sf $http/upstream").succeed();
    let upstream = upstream.finish().remove(0);
    let _flood = servers.client("ab -q -n 100000 $http/logged");
    let blocked = watch.next("stall", |it| it["pid"] == servers.nginx.pid && it["ongoing"] == true);
    let run = watch.stop();

    // Only nginx itself has the pipe open for reading.
    assert_eq!(
        json!([blocked["call"], blocked["chain"][0]["cause"]]),
        json!(["write", "backpressure"])
    );
    assert_eq!(blocked["chain"][0]["reader"]["pid"], servers.nginx.pid);
    if run.sees_replies() {
        let waits = run.stalls_asleep();
        let stall = waits.iter().rfind(|it| it["pid"] == curl.pid).unwrap();
        assert_eq!(chain_of(stall), "curl:peer nginx:peer upstream:idle idle");
        assert_eq!(stall["chain"][1]["address"], format!("127.0.0.1:{}", upstream["port"]));
        let slow = run.all("slow_reply").into_iter().filter(|it| it["ongoing"] == false);
        assert_eq!(Vec::from_iter(slow.map(|it| it["comm"].text())), ["upstream", "nginx"]);
    }
}
