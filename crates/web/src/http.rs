//! Three routes: the page, calls to the console, and a poll that is answered when something has changed.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use rankscope_console::Handle;
use serde::Deserialize;
use serde_json::json;
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{oneshot, watch};

use crate::calls::Call;
use crate::guard;
use crate::listener::{Listener, Socket};
use crate::session::{Letter, Published};

const PAGE: &str = include_str!("../assets/debugger.html");
/// Then a poll is answered anyway, so that no tunnel takes it for dead.
const LONGEST_POLL: Duration = Duration::from_secs(25);

struct Shared {
    token: String,
    calls: mpsc::Sender<Letter>,
    console: Handle,
    published: watch::Receiver<Published>,
}

/// What a page has already: a revision, and so many entries of each log.
#[derive(Deserialize)]
struct Seen {
    revision: u64,
    transcript: u64,
    output: u64,
}

async fn admit(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let mut response = match guard::check(&request, &shared.token) {
        Ok(()) => next.run(request).await,
        Err(why) => (StatusCode::FORBIDDEN, why).into_response(),
    };
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        // Only to ourselves, since the address has the token. With none at all, our own posts may lack their origin.
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn call(State(shared): State<Arc<Shared>>, Json(call): Json<Call>) -> Response {
    let (reply, answer) = oneshot::channel();
    let _ = shared.calls.send((call, reply));
    // The console waits for tasks of its own kind, so an empty one wakes it.
    tokio::task::spawn_blocking(move || shared.console.with(|_| ()));
    match answer.await {
        Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err(_) => (StatusCode::GONE, "the debugger has ended").into_response(),
    }
}

async fn poll(State(shared): State<Arc<Shared>>, Json(seen): Json<Seen>) -> Response {
    let mut published = shared.published.clone();
    let change = published.wait_for(|it| it.revision != seen.revision);
    if tokio::time::timeout(LONGEST_POLL, change).await.is_ok_and(|changed| changed.is_err()) {
        return (StatusCode::GONE, "the debugger has ended").into_response();
    }
    let Published { revision, session, transcript, output } = &*shared.published.borrow();
    let (transcript, output) = (transcript.since(seen.transcript), output.since(seen.output));
    Json(json!({"revision": revision, "session": session, "transcript": transcript, "output": output}))
        .into_response()
}

/// On a thread that lasts as long as the process.
pub fn start(
    listener: &mut Listener,
    calls: mpsc::Sender<Letter>,
    console: Handle,
    published: watch::Receiver<Published>,
) -> io::Result<()> {
    let shared = Arc::new(Shared { token: listener.token.clone(), calls, console, published });
    let router = Router::new()
        .route("/", get(Html(PAGE)))
        .route("/api", post(call))
        .route("/poll", post(poll))
        .layer(middleware::from_fn_with_state(shared.clone(), admit))
        .with_state(shared);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let entered = runtime.enter();
    let serving = match listener.socket.take().ok_or(io::ErrorKind::NotConnected)? {
        Socket::Tcp(socket) => {
            socket.set_nonblocking(true)?;
            axum::serve(TcpListener::from_std(socket)?, router).into_future()
        }
        Socket::Unix(socket) => {
            socket.set_nonblocking(true)?;
            axum::serve(UnixListener::from_std(socket)?, router).into_future()
        }
    };
    drop(entered);
    std::thread::Builder::new().name("web".into()).spawn(move || runtime.block_on(serving)).map(drop)
}
