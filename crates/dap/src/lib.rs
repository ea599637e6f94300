//! The Debug Adapter Protocol, for editors.
//!
//! A thread of the protocol is a group of ranks that are at one place. Its values are merged as at the prompt.

mod adapter;
mod breakpoints;
mod memory;
mod threads;
mod variables;
mod wire;

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use adapter::Adapter;
use rankscope_console::{Console, Debugger};
use serde::Deserialize;
use serde_json::{Value, json};
use wire::{Client, Request};

const TICK: Duration = Duration::from_millis(15);

/// The body of a response, or a sentence for the user.
type Response = Result<Value, String>;

/// The arguments of `launch` and `attach`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    /// Such as `mpirun -n 4`.
    pub launcher: Vec<String>,
    pub program: Option<String>,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub input: Option<PathBuf>,
    pub stop_on_entry: bool,
    #[serde(deserialize_with = "number_or_text")]
    pub pid: Option<String>,
    #[serde(deserialize_with = "number_or_text")]
    pub job: Option<String>,
    pub cores: Vec<PathBuf>,
    pub my_code: Vec<PathBuf>,
    pub debug_dir: Vec<PathBuf>,
}

/// Editors fill in what the user has picked as text.
fn number_or_text<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Option<String>, D::Error> {
    Ok(match Value::deserialize(source)? {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    })
}

fn arguments<T: serde::de::DeserializeOwned>(request: &Request) -> Result<T, String> {
    let given = if request.arguments.is_null() { json!({}) } else { request.arguments.clone() };
    serde_json::from_value(given).map_err(|error| format!("bad arguments for `{}`: {error}", request.command))
}

fn capabilities() -> Value {
    let mut capabilities = json!({
        "supportTerminateDebuggee": true,
        "completionTriggerCharacters": [".", "%", ">"],
        "exceptionBreakpointFilters": [
            { "filter": "throw", "label": "C++: thrown" },
            { "filter": "catch", "label": "C++: caught" },
        ],
    });
    let features = "ConfigurationDoneRequest FunctionBreakpoints ConditionalBreakpoints HitConditionalBreakpoints \
        LogPoints DataBreakpoints InstructionBreakpoints EvaluateForHovers SetVariable SetExpression \
        CompletionsRequest ReadMemoryRequest WriteMemoryRequest DisassembleRequest SteppingGranularity \
        SingleThreadExecutionRequests ExceptionInfoRequest ValueFormattingOptions";
    features.split_whitespace().for_each(|feature| capabilities[format!("supports{feature}")] = true.into());
    capabilities
}

/// Serves one client until it leaves. `open` is told whether to launch.
pub fn serve(
    mut input: impl BufRead + Send + 'static,
    output: impl Write + 'static,
    open: impl Fn(&Target, bool) -> Result<Debugger, String>,
) -> Result<(), String> {
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(
        move || while wire::read(&mut input).transpose().is_some_and(|it| sender.send(it).is_ok()) {},
    );
    let (mut client, mut adapter) = (Client::new(output), None::<Adapter>);
    let ending = loop {
        let request = match requests.recv_timeout(TICK) {
            Ok(Ok(request)) => request,
            Ok(Err(why)) => break Err(why),
            Err(RecvTimeoutError::Disconnected) => break Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                adapter.iter_mut().for_each(Adapter::tell_news);
                client.flush_events();
                continue;
            }
        };
        let response = match (request.command.as_str(), &mut adapter) {
            ("initialize", _) => {
                client.initialize(&request.arguments);
                Ok(capabilities())
            }
            ("launch" | "attach", None) => arguments(&request).and_then(|target: Target| {
                let console = Console::new(open(&target, request.command == "launch")?);
                adapter = Some(Adapter::new(console, client.clone(), target.stop_on_entry));
                client.event("initialized", json!({}));
                Ok(json!({}))
            }),
            ("disconnect", _) => {
                adapter.into_iter().for_each(|it| it.leave(request.arguments["terminateDebuggee"].as_bool()));
                client.respond(&request, Ok(json!({})));
                return Ok(());
            }
            (_, Some(adapter)) => adapter.answer(&request),
            ("threads", None) => Ok(json!({ "threads": [] })),
            (command, None) => Err(format!("`{command}` needs a job; send `launch` or `attach` first")),
        };
        client.respond(&request, response);
        client.flush_events();
    };
    // An editor that has died has not asked for the job's end.
    adapter.into_iter().for_each(|it| it.leave(Some(false)));
    ending
}
