//! Reply times, and the client's wait for them, against the client's own clock.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::common::*;

#[test]
fn replies_are_counted_and_timed_on_every_kind_of_connection() {
    let (scratch, cgroup) = (Scratch::new(), Cgroup::new());
    let (recording, path) = (scratch.file("recording"), scratch.file("it's a\u{1b}socket"));
    let options = format!("--format json --why --slow 200ms --cgroup {}", cgroup.path);
    let watch = Watch::spawn(&mut iowatch(&format!("record -o {recording} {options}")));
    // The last request lies unread for 200 ms, and is then kept for 300. Before it, the client is
    // silent for longer than that.
    let client = "fork; name client; dial; repeat 300; put 8; get 8; end; sleep 600; put 8; tell go; get 8; end";
    let server = "name server; accept; repeat 300; get 8; put 8; end; await go; sleep 200; get 8; sleep 300; put 8";
    let kinds = [
        ("listen 4", "127.0.0.1:"),
        ("listen 6", "[::1]:"),
        ("isolate; listen 4", "127.0.0.1:"),
        (&format!("listen {path}"), &path),
    ];
    let loads = kinds.map(|(listen, _)| {
        Load::start(&format!("{} {listen}; {client}; {server}", cgroup.enter()))
    });
    let pairs = loads.map(|load| Value::from(load.finish()));
    let run = watch.stop();
    if !run.sees_replies() {
        return;
    }

    for (pair, (_, address)) in pairs.iter().zip(kinds) {
        let (client, server) = (row(pair, "name", "client"), row(pair, "name", "server"));
        let address = if server["port"] == 0 {
            address.into()
        } else {
            format!("{address}{}", server["port"])
        };
        let replies = &run.process(server["pid"].int())["replies"];
        assert_eq!(
            json!([replies["count"], replies["slow"], replies["waiting"], replies["parked"]]),
            json!([301, 1, 0, 0])
        );
        assert_within(
            "the longest",
            replies["latency_ns"]["max"].float(),
            client["longest_ns"].float(),
            5.0,
        );
        assert!(run.process(client["pid"].int())["replies"].is_null());

        let slow = Value::from_iter(run.all("slow_reply").into_iter().cloned());
        let slow = row(&slow, "pid", server["pid"].int());
        assert_eq!(
            json!([slow["tid"], slow["comm"], slow["cgroup"], slow["address"], slow["ongoing"]]),
            json!([server["tid"], "server", cgroup.path, address, false])
        );
        assert!(
            slow["unread_ns"].int() >= 200 * MS
                && slow["latency_ns"].int() - slow["unread_ns"].int() >= 300 * MS,
            "{slow}"
        );

        let stall = run.stall(client);
        assert_eq!(chain_of(stall), "client:peer server:idle idle");
        assert_eq!(
            json!([stall["chain"][0]["address"], stall["chain"][0]["peer"]["pid"]]),
            json!([address, server["pid"]])
        );
        // Its clock for each step is too coarse for hundreds of short ones.
        let awake = client["cpu_ns"].float() + client["runqueue_ns"].float();
        let waited = client["life_ns"].float() - awake - 600e6;
        assert_within("peer", run.cause(client, "peer"), waited, 10.0);
        assert_eq!(run.cause(server, "peer"), 0.0);
    }
    assert_eq!(row(&run.summary["cgroups"], "cgroup", &*cgroup.path)["replies"]["count"], 4 * 301);
    let by_interval = run.all("interval").into_iter().flat_map(|it| it["cgroups"].list());
    assert_eq!(by_interval.filter_map(|it| it["replies"]["count"].as_u64()).sum::<u64>(), 4 * 301);
    // Eight processes can also be short of CPUs.
    let verdict = run.summary["findings"].list().iter().find(|it| it["kind"] != "cpu").unwrap();
    assert_eq!(
        json!([verdict["kind"], verdict["victim"]["comm"], verdict["victim"]["processes"]]),
        json!(["application", "server", 4]),
        "{verdict:#}"
    );

    let replay = |format| {
        Process::spawn(&mut iowatch(&format!("report {recording} --format {format}"))).succeed()
    };
    assert_eq!(Run::new(replay("json")).records, run.records);
    for (format, words) in [
        ("text", "REPLY "),
        ("csv", "process_replies,summary,"),
        ("prometheus", "iowatch_reply_duration_seconds_count{service=\"server\"} 1204"),
        ("html", "\"unread_ns\":"),
    ] {
        let text = replay(format).stdout;
        assert!(text.contains(words) && !text.contains('\u{1b}'), "{format}: {text:.2000}");
    }
}

#[test]
fn a_servers_calls_to_itself_count_only_if_it_has_no_other_client() {
    let cgroup = Cgroup::new();
    let watch = Watch::start(&format!("--why --cgroup {}", cgroup.path));
    let serve = |times| format!("accept; repeat {times}; get 8; put 8; end");
    let ask = |times| format!("dial; repeat {times}; put 8; get 8; end");
    let inner = format!("thread; {}; end; {}", ask(20), serve(20));
    let outer = format!("fork; {}; end; {}", ask(3), serve(3));
    let [alone, gateway] = [String::new(), outer + ";"]
        .map(|outer| load(&format!("{} listen 4; {outer} {inner}", cgroup.enter()))["pid"].int());
    let run = watch.stop();

    if run.sees_replies() {
        let [alone, gateway] = [alone, gateway].map(|it| run.process(it)["replies"]["count"].int());
        // The first call can be answered before its send has returned, and shown whose it is.
        assert!(alone == 20 && (3..=4).contains(&gateway), "{alone} and {gateway}");
    }
}

#[test]
fn a_request_that_stays_unanswered_is_reported_while_it_lasts() {
    let cgroup = Cgroup::new();
    let mut watch = Watch::start(&format!("--why --cgroup {}", cgroup.path));
    // Whether the server has read the request, has not, or has not even accepted the connection.
    let cases = [("accept; get 8", true), ("accept", false), ("sleep 1", false)];
    let mut servers = cases.map(|(steps, _)| {
        Load::paused(
            &format!("{} name server; listen 4", cgroup.enter()),
            &format!("{steps}; gate; sleep 60000"),
        )
    });
    let clients = servers.each_mut().map(|server| {
        let port = server.last_report()["port"].int();
        let client =
            Load::start(&format!("{} name client; dial {port}; put 8; get 8", cgroup.enter()));
        server.open_gate();
        server.at_gate();
        server.open_gate();
        client
    });
    if !watch.next("start", |_| true)["missing"].list().is_empty() {
        return assert!(!watch.stop().sees_replies());
    }
    watch.next("interval", |it| it["cgroups"][0]["replies"]["waiting"] == 3);
    wait_until("all are reported", || {
        let reported = watch.0.stdout.so_far();
        reported.matches("\"slow_reply\"").count() == 3
            && reported.matches("\"cause\":\"peer\"").count() >= 3
    });
    let run = watch.stop();

    let reported = |kind| {
        Value::from_iter(run.all(kind).into_iter().filter(|it| it["ongoing"] == true).cloned())
    };
    let (replies, stalls) = (reported("slow_reply"), reported("stall"));
    for ((server, client), (_, is_read)) in servers.iter().zip(&clients).zip(cases) {
        let reply = row(&replies, "pid", server.pid());
        assert_eq!(reply["unread_ns"] != reply["latency_ns"], is_read, "{reply}");
        assert_eq!(run.process(server.pid())["replies"]["waiting"], 1);
        assert_eq!(row(&stalls, "pid", client.pid())["chain"][0]["peer"]["pid"], server.pid());
    }
}

#[test]
fn requests_past_the_table_are_counted_as_lost() {
    const EACH: usize = 4000;
    let files = getrlimit(Resource::Nofile).maximum.max(Some(3 * EACH as u64));
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
    let scratch = Scratch::new();
    let watch = Watch::start(&format!("--why --pid {}", std::process::id()));
    let paths = ["a", "b"].map(|name| scratch.file(name));
    let _listeners = paths.each_ref().map(|path| UnixListener::bind(path).unwrap());
    let ask = |path| {
        let mut client = UnixStream::connect(path).unwrap();
        client.write_all(b"?").unwrap();
        client
    };
    let _clients = Vec::from_iter(paths.iter().flat_map(|path| [path; EACH]).map(ask));
    std::thread::sleep(ms(stretched(500)));
    let run = watch.stop();

    if run.sees_replies() {
        let lost = run.summary["lost"]["replies"].int();
        let waiting = run.process(std::process::id())["replies"]["waiting"].int();
        assert!(lost > 0 && lost < waiting / 10, "{lost} lost, {waiting} waiting");
        assert_within("all", (lost + waiting) as f64, 2.0 * EACH as f64, 1.0);
    }
}
