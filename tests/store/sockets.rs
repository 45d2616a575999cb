//! A WebSocket under a stored budget. No message is sent anywhere.

use serde_json::{Value, json};
use tower_genai::{
    Budget, BudgetExceeded,
    socket::{Connection, Payload, SocketTracer},
    usage::Limit,
};

use crate::{biller::*, rules::scope, server::Server};

async fn connect(budget: Budget) -> Connection {
    scope(&budget).run(async { SocketTracer::new().connection("wss://api.openai.com/v1/realtime?model=gpt-4o") }).await
}

fn send(connection: &mut Connection, message: Value) -> Result<(), BudgetExceeded> {
    connection.sending(Payload::Data(message.to_string().as_bytes()))
}

fn ask(connection: &mut Connection) -> Result<(), BudgetExceeded> {
    send(connection, json!({"type": "response.create"}))
}

fn speak(connection: &mut Connection) -> Result<(), BudgetExceeded> {
    send(connection, json!({"type": "input_audio_buffer.append", "audio": "AAAA"}))
}

fn answer(connection: &mut Connection, id: usize) {
    let (id, usage) = (id.to_string(), json!({"input_tokens": TOKENS, "output_tokens": TOKENS}));
    let created = json!({"type": "response.created", "response": {"id": id, "status": "in_progress"}});
    let done = json!({"type": "response.done", "response": {"id": id, "status": "completed", "usage": usage}});
    [created, done].iter().for_each(|event| connection.received(Payload::Data(event.to_string().as_bytes())));
}

#[tokio::test]
async fn sockets_share_a_limit_and_go_on_when_it_is_raised() {
    let Some(server) = Server::start() else { return };
    let (store, other) = (server.connect().await, server.connect().await);
    for (name, start) in [("asked", ask as fn(&mut Connection) -> _), ("unasked", speak)] {
        let budget = || store.budget(name).usd(LIMIT);
        let mut pair = [connect(budget()).await, connect(budget()).await];
        for turn in 0..4 {
            start(&mut pair[turn % 2]).unwrap();
            answer(&mut pair[turn % 2], turn);
        }
        for connection in pair.iter_mut().chain([&mut connect(budget()).await]) {
            assert_eq!(start(connection).map_err(|refusal| refusal.limit), Err(Limit::Usd(LIMIT)), "{name}");
        }

        other.budget(name).set_usd(1.0).unwrap();
        other.flush().await.unwrap();
        start(&mut pair[0]).unwrap();
        answer(&mut pair[0], 4);
        let spent = budget().fetch().await.unwrap();
        assert_eq!((spent.calls, spent.calls_in_flight, spent.held_usd), (5, 0, 0.0), "{name}");
        assert_usd(spent.usd, 5.0 * ONE_CALL);
    }
}

#[tokio::test]
async fn sockets_keep_to_the_allowance_for_an_outage() {
    for start in [ask as fn(&mut Connection) -> _, speak] {
        let Some(mut server) = Server::start() else { return };
        let store = server.connect().await.while_down(Budget::new().usd(LIMIT));
        server.kill();
        for turn in 0..4 {
            let mut connection = connect(store.budget("tenant").usd(1.0)).await;
            start(&mut connection).unwrap();
            answer(&mut connection, turn);
        }
        let refusal = start(&mut connect(store.budget("tenant").usd(1.0)).await).unwrap_err();
        assert!(matches!(refusal.limit, Limit::StoreDown(_)), "{refusal}");
    }
}

#[tokio::test]
async fn a_socket_waits_for_no_room_and_leaves_no_hold_when_it_is_dropped() {
    let Some(server) = Server::start() else { return };
    let budget = server.connect().await.budget("tenant").usd(ONE_CALL);
    let mut connection = connect(budget.clone()).await;
    ask(&mut connection).unwrap();
    assert!(ask(&mut connection).unwrap_err().retry_after().is_some());
    drop(connection);
    let spent = budget.fetch().await.unwrap();
    assert_eq!((spent.calls, spent.calls_in_flight, spent.held_usd, spent.uncounted_calls), (1, 0, 0.0, 1));
}
