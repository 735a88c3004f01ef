//! Waiting that a stall of the whole machine cannot use up.

use std::time::Duration;

use tokio::time::sleep;

const NAP: Duration = Duration::from_millis(500);
const NAPS: u32 = 120;

/// The future's output, or `None` if it hangs.
pub(crate) async fn unless_hung<T>(future: impl Future<Output = T>) -> Option<T> {
    let naps = async {
        for _ in 0..NAPS {
            sleep(NAP).await;
        }
    };
    tokio::select! {
        output = future => Some(output),
        () = naps => None,
    }
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) -> bool {
    let polling = async {
        while !holds().await {
            sleep(NAP / 5).await;
        }
    };
    unless_hung(polling).await.is_some()
}
