// The franz-go contender. It recycles records and collects garbage rarely.
package main

import (
	"context"
	"log"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	debug.SetGCPercent(400)
	if err := contend(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func connect(p pass, options ...kgo.Opt) (*kgo.Client, error) {
	seeds := kgo.SeedBrokers(strings.Split(p.bootstrap, ",")...)
	return kgo.NewClient(append(options, seeds, kgo.DisableClientMetrics())...)
}

// Idempotence and Java's key hash are the defaults.
func produce(p pass, data dataset) (report, error) {
	client, err := connect(p,
		kgo.DefaultProduceTopic(p.topic),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(codecs[p.codec]),
		kgo.ProducerLinger(10*time.Millisecond),
		kgo.MaxBufferedRecords(20_000), // more costs CPU: the records no longer fit in the cache
	)
	if err != nil {
		return report{}, err
	}
	defer client.Close()

	ctx := context.Background()
	if err := client.ProduceSync(ctx, kgo.KeySliceRecord(data.next())).FirstErr(); err != nil {
		return report{}, err
	}
	started := time.Now()
	spare := sync.Pool{New: func() any { return new(kgo.Record) }}
	delivered := func(record *kgo.Record, err error) {
		if err != nil {
			log.Fatal(err)
		}
		spare.Put(record)
	}
	for range p.records - 1 {
		record := spare.Get().(*kgo.Record)
		key, value := data.next()
		*record = kgo.Record{Key: key, Value: value}
		client.Produce(ctx, record, delivered)
	}
	err = client.Flush(ctx)
	return report{Wall: time.Since(started)}, err
}

// CRCs are checked and offsets are committed in the background by default.
func consume(p pass) (result report, err error) {
	client, err := connect(p,
		kgo.ConsumerGroup(p.group),
		kgo.ConsumeTopics(p.topic),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(4<<20),
		kgo.WithPools(new(recordPool)),
	)
	if err != nil {
		return result, err
	}
	defer client.Close()

	ctx := context.Background()
	var started time.Time
	for result.Records < p.records {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return result, err
		}
		if result.Records == 0 {
			started = time.Now()
		}
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			for _, record := range partition.Records {
				result.add(record.Partition, record.Key, record.Value)
				record.Recycle()
			}
		})
	}
	err = client.CommitUncommittedOffsets(ctx)
	result.Wall = time.Since(started)
	return result, err
}

// recordPool is a kgo.PoolRecords. The client grows a slice that is too short.
type recordPool struct{ spare sync.Pool }

func (p *recordPool) GetRecords(n int) []kgo.Record {
	if records, ok := p.spare.Get().(*[]kgo.Record); ok {
		return *records
	}
	return make([]kgo.Record, n)
}

func (p *recordPool) PutRecords(records []kgo.Record) { p.spare.Put(&records) }
