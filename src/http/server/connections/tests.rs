use std::future::{pending, ready};

use futures_util::FutureExt;

use super::*;

/// The link of a connection that has closed, as a handler that goes on holds it.
async fn closed_link(connections: &Arc<Connections>) -> Arc<Link> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let mut link = None;
    let serving = connections.clone().serve(stream, |socket| {
        assert_eq!(socket.link().unless_closed(pending::<()>()).now_or_never(), None);
        link = Some(socket.link().clone());
        ready(())
    });
    serving.await;
    link.unwrap()
}

#[tokio::test]
async fn a_body_stops_waiting_for_room_when_its_connection_closes() {
    let link = closed_link(&Connections::new(8, MemoryBudget::new(4 << 20))).await;
    assert_eq!(link.unless_closed(pending::<()>()).now_or_never(), Some(None));
}

#[tokio::test]
async fn buffers_count_until_their_handler_ends_and_then_make_room() {
    let connections = Connections::new(8, MemoryBudget::new(4 << 20));
    let mut links = Vec::new();
    for _ in 0..4 {
        links.push(closed_link(&connections).await);
    }
    let reads = [1 << 20, 20_000, 200_000].into_iter().zip(&links);
    let taken = Vec::from_iter(reads.map(|(bytes, link)| link.has_read(bytes).is_ok()));
    assert_eq!(taken, [true, true, false]);
    links.remove(0);
    assert!(links[2].has_read(200_000).is_ok());
}
