//! The HTTP server for `--listen`. It uses one thread, whatever the clients do.
//!
//! Connections are limited in number, age and request size, and each serves one request. The
//! metrics are encoded at most once an interval, and all clients share the result.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ACCEPT, ALLOW, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::app::say;
use crate::model::Report;
use crate::output::prometheus::{Metrics, MetricsEncoding};

/// A connection beyond this limit closes the oldest, so that idle clients cannot lock a scraper
/// out.
const CONNECTIONS: usize = 16;
const CONNECTION_LIFE: Duration = Duration::from_secs(30);
const REQUEST_BYTES: usize = 16 * 1024;
/// How late an interval may be before the health route fails.
const GRACE: Duration = Duration::from_secs(10);

/// Reads `9477`, `:9477`, `10.0.0.5:9477`, `[::1]:9477`, `localhost:9477` or a URL of one.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim().trim_start_matches("http://");
    let text = text.trim_end_matches("/metrics").trim_end_matches('/');
    let (host, port) = text.rsplit_once(':').unwrap_or(("127.0.0.1", text));
    let port: u16 = port.parse().map_err(
        |_| "write a port up to 65535, or an address and a port, such as 9477 or 0.0.0.0:9477",
    )?;
    match host.trim_matches(['[', ']']) {
        // Every Prometheus exporter reads `:9477` as all interfaces.
        "" => Ok((Ipv4Addr::UNSPECIFIED, port).into()),
        "localhost" => Ok((Ipv4Addr::LOCALHOST, port).into()),
        host => (host, port).to_socket_addrs().ok().and_then(|mut found| found.next()).ok_or(
            format!("{host} is neither an IP address nor a known host; try 127.0.0.1:{port}"),
        ),
    }
}

#[derive(Clone)]
pub struct MetricsServer {
    metrics: Metrics,
    published: Arc<Mutex<Published>>,
    /// Until the run starts, clients wait in the listener's backlog.
    started: Arc<Once>,
}

#[derive(Default)]
struct Published {
    /// The cached response for each encoding.
    bodies: [Option<Bytes>; 2],
    interval: Duration,
    /// `None` until the run starts.
    updated: Option<Instant>,
}

impl MetricsServer {
    fn new(metrics: Metrics) -> Self {
        Self { metrics, published: Arc::default(), started: Arc::new(Once::new()) }
    }

    pub fn open(address: SocketAddr, metrics: Metrics) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime
            .block_on(TcpListener::bind(address))
            .map_err(|error| explain(address, &error))?;
        if address.port() == 0 {
            say(format_args!("serving http://{}/metrics", listener.local_addr()?));
        }
        let server = Self::new(metrics);
        let accepting = server.clone().accept(listener);
        thread::Builder::new()
            .name("iowatch-http".into())
            .spawn(move || runtime.block_on(accepting))?;
        Ok(server)
    }

    /// Notes that `report` has changed the metrics.
    pub fn refresh(&self, report: &Report) {
        let mut published = self.published();
        if let Report::Start(run) = report {
            published.interval = Duration::from_nanos(run.interval);
        }
        published.bodies = Default::default();
        published.updated = Some(Instant::now());
        self.started.call_once(|| {});
    }

    fn published(&self) -> MutexGuard<'_, Published> {
        self.published.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn accept(self, listener: TcpListener) {
        self.started.wait();
        let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Probably out of file descriptors, so wait for some to be closed.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            open.retain(|connection| !connection.is_finished());
            if open.len() >= CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
            }
            open.push_back(tokio::spawn(self.clone().serve_connection(stream)));
            // Let this connection be served before a burst of new ones can push it out.
            tokio::task::yield_now().await;
        }
    }

    async fn serve_connection(self, stream: TcpStream) {
        let service =
            service_fn(|request| std::future::ready(Ok::<_, Infallible>(self.answer(&request))));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        // Clients' errors are not logged, since clients could then fill the log.
        let _ = tokio::time::timeout(CONNECTION_LIFE, connection).await;
    }

    fn answer<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let mut published = self.published();
        let is_fresh =
            published.updated.is_some_and(|at| at.elapsed() <= published.interval + GRACE);
        match request.uri().path() {
            "/metrics" | "/healthz" if !is_fresh => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "capture has stalled\n")
            }
            "/healthz" => plain(StatusCode::OK, "ok\n"),
            "/metrics" => {
                let encoding = negotiate(request.headers());
                let body = &mut published.bodies[encoding as usize];
                if body.is_none() {
                    *body = self
                        .metrics
                        .encode(encoding)
                        .ok()
                        .map(|body| body.into_boxed_slice().into());
                }
                match body.clone() {
                    Some(body) => respond(StatusCode::OK, encoding.content_type(), body),
                    None => plain(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics\n"),
                }
            }
            "/" => plain(StatusCode::OK, "iowatch serves /metrics and /healthz\n"),
            _ => plain(StatusCode::NOT_FOUND, "iowatch serves /metrics and /healthz\n"),
        }
    }
}

/// Chooses protobuf if the client ranks it at least as high as any other type, and otherwise text.
fn negotiate(headers: &HeaderMap) -> MetricsEncoding {
    let (mut protobuf, mut rest) = (0.0, 0.0);
    let values = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    for choice in values.flat_map(|value| value.split(',')) {
        let mut parts = choice.split(';').map(str::trim);
        let is_protobuf = parts.next() == Some("application/vnd.google.protobuf");
        let quality = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
        let best = if is_protobuf { &mut protobuf } else { &mut rest };
        *best = f64::max(*best, quality);
    }
    if protobuf > 0.0 && protobuf >= rest {
        MetricsEncoding::Protobuf
    } else {
        MetricsEncoding::Text
    }
}

fn plain(status: StatusCode, text: &'static str) -> Response<Full<Bytes>> {
    respond(status, "text/plain; charset=utf-8", text.into())
}

fn respond(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn explain(address: SocketAddr, error: &io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::AddrInUse => "the port is in use; stop what holds it, or choose another",
        ErrorKind::AddrNotAvailable => "this machine has no such address; `ip address` lists them",
        ErrorKind::PermissionDenied => "permission denied; choose a port above 1023",
        _ => &error.to_string(),
    };
    anyhow!("cannot listen on {address}: {advice}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        let loopback = ["9477", " 9477 ", "localhost:9477", "http://127.0.0.1:9477/metrics"];
        for text in loopback {
            assert_eq!(address(text).unwrap().to_string(), "127.0.0.1:9477", "{text}");
        }
        assert_eq!(address(":9477").unwrap().to_string(), "0.0.0.0:9477");
        assert_eq!(address("[::1]:9477").unwrap().to_string(), "[::1]:9477");
        for text in ["", "65536", "127.0.0.1", "localhost", "[::1]", "-1"] {
            assert!(address(text).unwrap_err().contains("such as 9477"), "{text}");
        }
    }

    #[test]
    fn protobuf_is_only_for_those_who_prefer_it() {
        let choice = |accept: &'static str| {
            negotiate(&HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accept))]))
        };
        assert_eq!(negotiate(&HeaderMap::new()), MetricsEncoding::Text);
        assert_eq!(choice("*/*"), MetricsEncoding::Text);
        assert_eq!(choice("application/vnd.google.protobuf;q=0"), MetricsEncoding::Text);
        assert_eq!(
            choice("text/plain;q=0.5, application/vnd.google.protobuf; q=0.2"),
            MetricsEncoding::Text
        );
        assert_eq!(
            choice("application/vnd.google.protobuf;encoding=delimited,text/plain;q=0.5"),
            MetricsEncoding::Protobuf
        );
    }

    #[test]
    fn health_follows_the_intervals() {
        let server = MetricsServer::new(Metrics::new(1));
        let status = || server.answer(&Request::get("/healthz").body(()).unwrap()).status();
        server.refresh(&Report::Interval(Arc::default()));
        assert_eq!(status(), 200);
        server.published().updated = Some(Instant::now() - 2 * GRACE);
        assert_eq!(status(), 503);
    }
}
