//! Drives Chromium through its DevTools protocol, on a pipe.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::timeout;

use crate::support::{PATIENCE, program, until_it_has};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage \
    --remote-debugging-pipe --window-size=1400,900";

pub(crate) struct Browser {
    process: Child,
    _profile: TempDir,
    commands: ChildStdin,
    messages: BufReader<ChildStdout>,
    tab: Option<Value>,
    /// Every URL that the tab has asked for.
    pub(crate) requested: Vec<String>,
    /// Uncaught exceptions, and what the content security policy stopped.
    errors: Vec<Value>,
}

impl Browser {
    pub(crate) async fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        // Chromium expects the protocol on descriptors 3 and 4.
        let mut process = program("sh")
            .args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 >/dev/null"#])
            .arg(program("chromium").as_std().get_program())
            .args(FLAGS.split_whitespace())
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .arg("about:blank")
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut browser = Self {
            commands: process.stdin.take().unwrap(),
            messages: BufReader::new(process.stdout.take().unwrap()),
            process,
            _profile: profile,
            tab: None,
            requested: Vec::new(),
            errors: Vec::new(),
        };
        let target = browser.send("Target.createTarget", json!({ "url": "about:blank" })).await;
        let target = json!({ "targetId": target["targetId"], "flatten": true });
        browser.tab = Some(browser.send("Target.attachToTarget", target).await["sessionId"].take());
        for domain in ["Network", "Runtime", "Log"] {
            browser.send(&format!("{domain}.enable"), json!({})).await;
        }
        browser.send("Page.navigate", json!({ "url": url })).await;
        browser
    }

    /// Fails if the page had an error. Chromium exits once its pipe is closed.
    pub(crate) async fn close(mut self) {
        assert_eq!(self.errors, [Value::Null; 0]);
        drop(self.commands);
        timeout(PATIENCE, self.process.wait()).await.unwrap().unwrap();
    }

    pub(crate) async fn send(&mut self, method: &str, params: Value) -> Value {
        let mut command = json!({ "id": 1, "method": method, "params": params });
        if let Some(tab) = &self.tab {
            command["sessionId"] = tab.clone();
        }
        self.commands.write_all(format!("{command}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            timeout(PATIENCE, self.messages.read_until(0, &mut bytes)).await.unwrap().unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has exited");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            let params = message["params"].take();
            match message["method"].as_str() {
                None => {
                    assert!(message["error"].is_null(), "{method}: {message}");
                    return message["result"].take();
                }
                Some("Network.requestWillBeSent") => {
                    self.requested.push(params["request"]["url"].as_str().unwrap().into());
                }
                Some("Runtime.exceptionThrown") => self.errors.push(params),
                Some("Log.entryAdded") if params["entry"]["source"] != "network" => {
                    self.errors.push(params);
                }
                Some(_) => {}
            }
        }
    }

    pub(crate) async fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        self.send("Runtime.evaluate", params).await["result"]["value"].take()
    }

    /// Waits for `wanted` to be seen in the elements that match, and returns all their text.
    pub(crate) async fn see(&mut self, selector: &str, wanted: &str) -> String {
        let all = format!("[...document.querySelectorAll({selector:?})]");
        let text = format!("{all}.map(it => it.innerText).join('|').replace(/\\s+/g, ' ')");
        let read = async || self.evaluate(&text).await.as_str().unwrap_or_default().to_owned();
        until_it_has(wanted, read).await
    }
}
