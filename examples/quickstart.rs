//! Starts a broker, produces typed records, consumes them in a group of two, and prints the lag.

use klamm::admin::NewTopic;
use klamm::{BoxError, Client, Consumer, Json, Topic};
use klamm_broker::Cluster;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    id: String,
    cents: u64,
}

type Orders = Topic<String, Json<Order>>;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With a cluster of your own, this is `Client::connect("localhost:9092").await?`.
    let cluster = Cluster::start().await?;
    let kafka = cluster.client().await?;

    let orders = Orders::new("orders");
    kafka.admin().create_topic(NewTopic::new(&orders).partitions(4)).await?;

    let producer = kafka.producer().build().await?;
    for number in 0..1000 {
        let order = Order { id: format!("order-{number}"), cents: 100 + number };
        producer.enqueue(orders.record(&order.id, &order)).await?;
    }
    producer.close().await?;
    println!("produced 1000 orders");

    let member = || kafka.consumer().group("billing").subscribe(&orders).build();
    let (mut first, mut second) = tokio::try_join!(member(), member())?;
    tokio::try_join!(bill(&mut first, &orders), bill(&mut second, &orders))?;

    print_lag(&kafka, "billing").await;
    tokio::try_join!(first.close(), second.close())?;
    Ok(())
}

/// Handles some of the orders, and leaves the rest as lag.
async fn bill(consumer: &mut Consumer, orders: &Orders) -> klamm::Result<()> {
    let mut cents = 0;
    for _ in 0..200 {
        let order = consumer.recv().await?.decode(orders)?;
        cents += order.value().cents;
    }
    consumer.commit().await?;
    println!("a member billed 200 orders, for {cents} cents");
    Ok(())
}

async fn print_lag(kafka: &Client, group: &str) {
    for group in kafka.admin().lag([group]).await.groups {
        let members = group.members.as_ref().map_or(0, Vec::len);
        println!("group {} has {members} members", group.group);
        for row in &group.partitions {
            let lag = row.lag.map_or("unknown".to_owned(), |lag| lag.to_string());
            println!("  {} lags by {lag}", row.partition);
        }
    }
}
