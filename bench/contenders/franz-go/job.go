// The contract with the driver, which bench/job/src/lib.rs describes.

package main

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const keySize = 16

// A pass is one client's whole life.
type pass struct {
	bootstrap, topic, group, codec string
	records                        uint64
}

// A dataset holds keys and values of fixed sizes, end to end.
type dataset struct {
	bytes     []byte
	valueSize int
	position  int
}

func (d *dataset) next() (key, value []byte) {
	if d.position == len(d.bytes) {
		d.position = 0
	}
	record := d.bytes[d.position:][:keySize+d.valueSize]
	d.position += len(record)
	return record[:keySize], record[keySize:]
}

type report struct {
	Wall     time.Duration `json:"wall_ns"`
	CPU      time.Duration `json:"cpu_ns"`
	PeakKiB  uint64        `json:"peak_kib"`
	Records  uint64        `json:"records"`
	Checksum uint64        `json:"checksum"`
}

func (r *report) add(partition int32, key, value []byte) {
	r.Checksum += (sum(key)<<1 | 1) * (sum(value) + uint64(partition))
	r.Records++
}

func sum(bytes []byte) uint64 {
	total := uint64(len(bytes))
	for ; len(bytes) >= 8; bytes = bytes[8:] {
		total += binary.LittleEndian.Uint64(bytes)
	}
	for _, b := range bytes {
		total += uint64(b)
	}
	return total
}

// contend makes the passes that args ask for and prints the last one's report.
func contend(args []string) error {
	if len(args) < 8 {
		return errors.New("too few arguments; contenders are started by bench/run")
	}
	run, err := workload(args[0], args[5], args[6])
	if err != nil {
		return err
	}
	var last report
	for index, arg := range args[7:] {
		topic, count, _ := strings.Cut(arg, ":")
		p := pass{bootstrap: args[1], topic: topic, group: fmt.Sprint(args[2], "-", index), codec: args[4]}
		if p.records, err = strconv.ParseUint(count, 10, 64); err != nil {
			return err
		}
		before := cpuTime()
		if last, err = run(p); err != nil {
			return err
		}
		last.CPU = cpuTime() - before
	}
	if last.PeakKiB, err = peakKiB(); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(last)
}

func workload(name, datasetPath, valueSize string) (func(pass) (report, error), error) {
	switch name {
	case "consume":
		return consume, nil
	case "produce":
		bytes, readErr := os.ReadFile(datasetPath)
		size, sizeErr := strconv.Atoi(valueSize)
		run := func(p pass) (report, error) { return produce(p, dataset{bytes: bytes, valueSize: size}) }
		return run, errors.Join(readErr, sizeErr)
	}
	return nil, fmt.Errorf("unknown workload %s", name)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func peakKiB() (kib uint64, err error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &kib)
	return kib, err
}
