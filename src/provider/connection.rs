//! The life of one client connection.

use std::time::Duration;

use rmcp::service::{ServerInitializeError, serve_server_with_ct};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::frames::{Frames, InFlight};
use super::server::Server;

/// How long calls in flight may go on once input has ended. Then they are stopped, and answer.
const GRACE: Duration = Duration::from_secs(5);

/// What the end of a connection's input means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnEndOfInput {
    /// The same as the order to stop.
    Stop,
    /// Nothing for the calls in flight: a gateway that restarts must kill no command.
    FinishCalls,
}

#[derive(Debug, thiserror::Error)]
#[error("the MCP handshake failed: {0}")]
pub(crate) struct HandshakeError(Box<ServerInitializeError>);

impl Server {
    /// Serves until input ends or `stop` fires, and then finishes the replies in flight.
    pub(crate) async fn serve(
        &self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
        on_end: OnEndOfInput,
        stop: &CancellationToken,
    ) -> Result<(), HandshakeError> {
        let (in_flight, closing) = (InFlight::default(), stop.child_token());
        let mut unanswered = in_flight.subscribe();
        let frames = Frames::new(input, output, in_flight, closing.clone());
        let abandon = CancellationToken::new();
        let serving = async {
            match serve_server_with_ct(self.clone(), frames, abandon.clone()).await {
                Ok(service) => drop(service.waiting().await),
                Err(ServerInitializeError::Cancelled) => {}
                Err(error) => return Err(HandshakeError(Box::new(error))),
            }
            Ok(())
        };
        let winding_down = async {
            closing.cancelled().await;
            let out_of_time = async {
                if on_end == OnEndOfInput::FinishCalls {
                    stop.cancelled().await;
                }
                tokio::time::sleep(GRACE).await;
            };
            tokio::select! {
                _ = unanswered.wait_for(|it| it.is_empty()) => {}
                () = out_of_time => {}
            }
            abandon.cancel();
            std::future::pending().await
        };
        tokio::select! {
            result = serving => result,
            result = winding_down => result,
        }
    }
}
