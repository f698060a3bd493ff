//! Stops the dispatcher when one of its tasks panics. It would otherwise look well and wait for that task for ever.

use std::panic::AssertUnwindSafe;

use anyhow::anyhow;
use futures_util::FutureExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Asks the scheduler to finish what is in flight, and then to return that outcome.
#[derive(Clone)]
pub struct Stopper(UnboundedSender<anyhow::Result<()>>);

impl Stopper {
    pub fn new() -> (Self, UnboundedReceiver<anyhow::Result<()>>) {
        let (sender, receiver) = unbounded_channel();
        (Stopper(sender), receiver)
    }

    pub fn stop(&self, outcome: anyhow::Result<()>) {
        _ = self.0.send(outcome);
    }

    /// The task ends with the scheduler.
    pub fn supervise(&self, job: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let stopper = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                outcome = AssertUnwindSafe(task).catch_unwind() => if outcome.is_err() {
                    stopper.stop(Err(anyhow!("stopped, because the task that {job} has panicked")));
                },
                () = stopper.0.closed() => {}
            }
        });
    }
}
