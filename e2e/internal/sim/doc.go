// Package sim is what the cloud simulators share: servers and their network, a
// data plane, a request log, faults, paging and rate limits.
//
// # Using simulators
//
// One [World] holds any number of clouds. Package simtest builds one for a test.
//
//	network, _ := sim.NewLoopback(nil)
//	world := sim.NewWorld(sim.Options{Network: network, TimeScale: 0.1})
//	cloud := hetzner.New(world, hetzner.Options{})
//	go http.Serve(api, cloud)                    // for the SDK
//	go http.Serve(control, world.Handler(cloud)) // balancers, requests, faults
//	lift := world.Inject(sim.Fault{Kind: sim.LostReply, Provider: "hetzner", Count: 1})
//
// # Writing a simulator
//
// A simulator implements [Cloud]. It has its cloud's resources, wire format,
// limits and errors, and takes the rest from this package.
//
//   - A [Base] gives it a lock, ids and delayed work.
//   - Its ServeHTTP describes each request as a [Call] and passes it to
//     [World.Serve], which logs it and applies faults and hooks. The few faults
//     that only the simulator can implement arrive as [Effects].
//   - It cuts listings with [PageByNumber] or [PageByToken], and limits requests
//     with [World.NewTokenBucket] or a [FixedWindow].
//   - It takes addresses from [World.Network], makes a [Plane] for each
//     balancer, calls [Plane.Configure] after every change, and reads target
//     health from [Plane.Health].
//   - It passes the cloud's own delays through [World.Scaled].
package sim
