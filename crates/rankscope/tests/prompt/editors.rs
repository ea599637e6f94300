//! `rankscope dap`, started as our settings for editors start it, and driven by a public client.

use serde_json::json;

use super::ROOT;
use crate::support::Sandbox;

#[test]
fn microsofts_client_launches_and_attaches() {
    let sandbox =
        Sandbox::with(&["prompt/ring.c", "prompt/mesh.cpp", "prompt/client.js", "prompt/settings.lua"]);
    sandbox.sh("mpicc.openmpi -g ring.c -o ring && mpicxx.openmpi -g -DOMPI_SKIP_MPICXX mesh.cpp -o mesh");
    let settings = format!("SETTINGS='{ROOT}/editors/neovim/rankscope.lua' XDG_CACHE_HOME=$PWD");
    sandbox.sh(&format!("{settings} nvim --headless --clean -c 'luafile settings.lua' -c quit"));
    let modules = sandbox.sh(&format!("'{ROOT}/scripts/install-dap-client'"));
    sandbox.sh(&format!("NODE_PATH='{}' node client.js '{ROOT}/editors' neovim.json", modules.trim()));
}

#[test]
fn a_client_may_count_lines_from_zero() {
    let sandbox = Sandbox::with(&["prompt/long.c"]);
    sandbox.sh("gcc -g long.c -o long");
    let line = sandbox.line_of("long.c", "@filled");
    let requests = [
        ("initialize", json!({ "linesStartAt1": false })),
        ("launch", json!({ "program": "./long" })),
        ("setBreakpoints", json!({ "source": { "path": "long.c" }, "breakpoints": [{ "line": line - 1 }] })),
        ("evaluate", json!({ "expression": "info breakpoints", "context": "repl" })),
        ("disconnect", json!({})),
    ];
    let framed = requests.map(|(command, arguments)| {
        let body = json!({ "seq": 1, "command": command, "arguments": arguments }).to_string();
        format!("Content-Length: {}\r\n\r\n{body}", body.len())
    });
    sandbox.write("requests", &framed.concat());
    let said = sandbox.sh("rankscope dap <requests");
    assert!(said.contains(&format!("\"line\":{},", line - 1)), "{said}");
    assert!(said.contains(&format!("long.c:{line} in main")), "{said}");
}

#[test]
fn what_is_not_the_protocol_is_refused() {
    let sandbox = Sandbox::with(&[]);
    let run = sandbox.run("printf 'Content-Length: 99999999999\\r\\n\\r\\n' | rankscope dap");
    assert!(run.status == 2 && run.stderr.contains("not the Debug Adapter Protocol"), "{run}");
    let request = r#"{"seq":1,"command":"next"}"#;
    let answer = sandbox
        .sh(&format!("printf 'Content-Length: {}\\r\\n\\r\\n{request}' | rankscope dap", request.len()));
    assert!(
        answer.contains("send `launch` or `attach` first") && answer.contains(r#""success":false"#),
        "{answer}"
    );
}
