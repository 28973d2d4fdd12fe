//! Makes exactly one invoice for each order, and then keeps a running total of the invoices.

use std::time::Duration;

use klamm::admin::NewTopic;
use klamm::{BoxError, Topic};
use klamm_broker::Cluster;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::start().await?;
    let kafka = cluster.client().await?;
    let [orders, invoices, totals] =
        ["orders", "invoices", "totals"].map(Topic::<String, i64>::new);
    for topic in [&orders, &invoices, &totals] {
        kafka.admin().create_topic(NewTopic::new(topic).partitions(2)).await?;
    }
    let producer = kafka.producer().build().await?;
    for number in 0..5000 {
        producer.enqueue(orders.record(&format!("order-{number}"), &100)).await?;
    }
    producer.close().await?;

    // A service would use `shutdown_on_signal()`.
    let invoicing = kafka
        .processor("invoicing", &orders)
        .shutdown_on(tokio::time::sleep(Duration::from_secs(2)));
    invoicing
        .exactly_once("invoicing-0")
        .run(async |batch, transaction| {
            for order in batch {
                transaction.enqueue(invoices.record(order.key(), &(order.value() + 20))).await?;
            }
            Ok(())
        })
        .await?;

    // The same as a plain loop, whose state moves on only when a round commits.
    let adding = kafka
        .processor("adding", &invoices)
        .shutdown_on(tokio::time::sleep(Duration::from_secs(2)));
    let mut session = adding.exactly_once("adding-0").start().await?;
    let mut total = 0;
    while let Some((batch, round)) = session.next().await? {
        let new_total = total + batch.iter().map(|invoice| invoice.value()).sum::<i64>();
        round.enqueue(totals.record("invoiced", &new_total)).await;
        if round.commit().await? {
            total = new_total;
        }
    }
    println!("invoiced {total} cents");
    Ok(session.close().await?)
}
