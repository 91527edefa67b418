//! The programs on trial. Each is a few lines of bash, which may use:
//!
//! | Variable | What it is |
//! |---|---|
//! | `$DATA` | A folder on the trial's disk. Some of the programs lock `$DATA/lock` for their work. |
//! | `$RUN` | A folder in memory, which holds what `build` made, and is the current one |
//! | `$PORT`, `$PEER_PORT` | Free ports on loopback |
//! | `$SOURCES` | For `build` only: tests/score/servers |
//! | `http PATH [OPTION...]` | A round of Apache's `ab`, which fails unless every request succeeds |

pub struct Program {
    pub name: &'static str,
    /// Run once, on the host, for all its trials.
    pub build: &'static str,
    /// Starts the server, and lasts while that does. For a batch job, it makes the input.
    pub start: &'static str,
    /// Repeated until it succeeds, before the first round.
    pub prepare: &'static str,
    /// A fixed amount of work from its load generator, of some tens of milliseconds.
    pub round: &'static str,
    /// A round is the program itself, and no client of it.
    pub is_batch: bool,
}

const SERVER: Program =
    Program { name: "", build: "", start: "", prepare: "true", round: "http /", is_batch: false };

pub const FUNCTIONS: &str = r#"http() {
    ab -q -k -n 16 -c 4 -s 120 "${@:2}" "http://127.0.0.1:$PORT$1" |
        awk '/^Complete requests/ { ok = 1 } /^Non-2xx/ { ok = 0 } END { exit !ok }'
}"#;

pub const PROGRAMS: &[Program] = &[
    Program {
        name: "redis",
        start: r#"redis-server --port 0 --unixsocket $RUN/socket --dir $DATA --save '' \
            --appendonly yes --appendfsync always"#,
        prepare: "redis-cli -s socket ping",
        round: "redis-benchmark -s socket -q -t set -r 1000 -n 24 -c 4",
        ..SERVER
    },
    Program {
        name: "mariadb",
        start: r#"mkdir $DATA/db
            mariadbd --no-defaults --datadir=$DATA/db --socket=$RUN/socket --skip-networking \
                --skip-grant-tables --innodb-log-file-size=16M --innodb-buffer-pool-size=32M"#,
        prepare: r#"mariadb --no-defaults -S socket -e 'create database if not exists shop;
            create table shop.orders (id serial primary key, note text)'"#,
        round: r#"mariadb-slap --no-defaults -S socket --create-schema=shop --no-drop -c 4 \
            --number-of-queries=32 -q 'insert into orders (note) values (repeat("x", 200))'"#,
        ..SERVER
    },
    Program {
        name: "postgresql",
        start: r#"PATH=$(printf '%s:' /usr/lib/postgresql/*/bin)$PATH
            initdb --no-sync --no-locale --auth trust --wal-segsize 4 -D $RUN/db
            mv $RUN/db $DATA/db
            postgres -D $DATA/db -k $RUN -c listen_addresses= -c dynamic_shared_memory_type=sysv"#,
        prepare: r#"PATH=$(printf '%s:' /usr/lib/postgresql/*/bin)$PATH
            echo "insert into orders (note) values (repeat('x', 200));" >order.sql
            psql -h $RUN -c 'create table orders (id serial primary key, note text)' postgres"#,
        round: "pgbench -h $RUN -n -f order.sql -c 3 -t 10 postgres",
        ..SERVER
    },
    Program {
        name: "etcd",
        start: r#"own=http://127.0.0.1:$PORT peer=http://127.0.0.1:$PEER_PORT
            etcd --data-dir $DATA/db --listen-client-urls $own --advertise-client-urls $own \
                --listen-peer-urls $peer --initial-advertise-peer-urls $peer \
                --initial-cluster default=$peer"#,
        // Debian has no load generator for it, and `etcdctl put` mostly times its own start.
        prepare: r#"echo '{"key": "a2V5", "value": "dmFsdWU="}' >put.json
            etcdctl --endpoints 127.0.0.1:$PORT put key value"#,
        round: "http /v3/kv/put -p put.json -T application/json",
        ..SERVER
    },
    Program {
        name: "nginx",
        start: r#"head -c 16K /dev/urandom >$DATA/file
            echo "daemon off; worker_processes 2; pid $RUN/pid; events {} http {
                $(printf "%s_temp_path $RUN/temp; " client_body proxy fastcgi uwsgi scgi)
                access_log $DATA/access.log;
                server { listen 127.0.0.1:$PORT; root $DATA; }
                directio 4k; directio_alignment 4k; output_buffers 1 8k;
            }" >nginx.conf
            nginx -e stderr -c $RUN/nginx.conf"#,
        round: "http /file",
        ..SERVER
    },
    Program {
        name: "go",
        build: "CGO_ENABLED=0 go build -o goserver $SOURCES/server.go",
        start: "./goserver $PORT $DATA",
        ..SERVER
    },
    Program {
        name: "java",
        build: "javac -d . $SOURCES/Server.java",
        start: "java -XX:-UsePerfData -Xmx64m -Dsun.net.httpserver.nodelay=true Server $PORT $DATA",
        ..SERVER
    },
    Program {
        name: "node",
        build: "cp $SOURCES/server.js server.mjs",
        start: "node server.mjs $PORT $DATA",
        ..SERVER
    },
    Program {
        name: "python",
        build: "cp $SOURCES/server.py .",
        start: "python3 server.py $PORT $DATA",
        ..SERVER
    },
    Program {
        name: "musl",
        build: "musl-gcc -O2 -Wall -Wextra -Werror -static -o muslserver $SOURCES/server.c",
        start: "./muslserver $PORT $DATA",
        ..SERVER
    },
    Program {
        name: "make",
        start: r#"cd $DATA
            for part in a b c d; do echo "int $part(int x) { return x * x; }" >$part.c; done
            printf '%s\n' 'all: a.o b.o c.o d.o' '%.o: %.c; cc -c $< && sync $@' >Makefile"#,
        prepare: "test -s $DATA/Makefile",
        round: "flock $DATA/lock make -s -B -j 2 -C $DATA",
        is_batch: true,
        ..SERVER
    },
    Program {
        name: "tar",
        start: r#"mkdir $DATA/tree
            for file in {1..8}; do head -c 24K /dev/urandom | base64 >$DATA/tree/$file; done
            sync -f $DATA
            touch made"#,
        prepare: "test -e made",
        round: r#"for file in $DATA/tree/*; do dd if=$file iflag=nocache count=0 status=none; done
            flock $DATA/lock tar -c -C $DATA tree | gzip -1 >$DATA/tree.gz && sync $DATA/tree.gz"#,
        is_batch: true,
        ..SERVER
    },
];
