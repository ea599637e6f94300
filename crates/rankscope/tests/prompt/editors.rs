//! `rankscope dap`, started as our settings for editors start it, and driven by a public client.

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
