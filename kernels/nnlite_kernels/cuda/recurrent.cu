// One time step of a recurrent layer: all that lies between two matrix products, in one launch.
// CELL names the kind. A thread takes one hidden unit of one sequence.
#include "common.cuh"

// For each gate of one unit. `input` comes in as the input's share, with its bias. A cell leaves
// there what its backward step will need. `state` is the previous hidden state's share.
template <int GATES>
struct Gates {
  float input[GATES], state[GATES];
};

// `memory` is an LSTM's cell state. A GRU notes there the state's share of its candidate.
struct State {
  float hidden, memory;
};

// Each `backward` takes the gates as `forward` left them, the states on both sides of the step, and
// the gradient of the later one. It leaves the gates' gradients in their place, and returns the
// earlier state's gradient, apart from what passes through the matrix product.
template <bool RELU>
struct Plain {
  static constexpr int GATES = 1;

  static INLINE State forward(Gates<1>& gates, State) {
    const float total = gates.input[0] + gates.state[0];
    return {RELU ? (total <= 0 ? 0 : total) : tanhf(total), 0};
  }

  static INLINE State backward(Gates<1>& gates, State, State after, State d) {
    const float h = after.hidden;
    gates.input[0] = gates.state[0] = RELU ? (h <= 0 ? 0 : d.hidden) : d.hidden * (1 - h * h);
    return {0, 0};
  }
};
typedef Plain<false> Tanh;
typedef Plain<true> Relu;

struct Gru {
  static constexpr int GATES = 3;

  static INLINE State forward(Gates<3>& gates, State before) {
    auto& [reset, update, fresh] = gates.input;
    reset = sigmoid(reset + gates.state[0]);
    update = sigmoid(update + gates.state[1]);
    fresh = tanhf(fresh + reset * gates.state[2]);
    return {(1 - update) * fresh + update * before.hidden, gates.state[2]};
  }

  static INLINE State backward(Gates<3>& gates, State before, State after, State d) {
    const auto [reset, update, fresh] = gates.input;
    const float d_fresh = d.hidden * (1 - update) * (1 - fresh * fresh);
    gates.input[0] = gates.state[0] = d_fresh * after.memory * reset * (1 - reset);
    gates.input[1] = gates.state[1] = d.hidden * (before.hidden - fresh) * update * (1 - update);
    gates.input[2] = d_fresh;
    gates.state[2] = d_fresh * reset;
    return {d.hidden * update, 0};
  }
};

struct Lstm {
  static constexpr int GATES = 4;

  static INLINE State forward(Gates<4>& gates, State before) {
    auto& [write, forget, fresh, read] = gates.input;
    write = sigmoid(write + gates.state[0]);
    forget = sigmoid(forget + gates.state[1]);
    fresh = tanhf(fresh + gates.state[2]);
    read = sigmoid(read + gates.state[3]);
    const float memory = forget * before.memory + write * fresh;
    return {read * tanhf(memory), memory};
  }

  static INLINE State backward(Gates<4>& gates, State before, State after, State d) {
    const auto [write, forget, fresh, read] = gates.input;
    const float shown = tanhf(after.memory);
    const float d_memory = d.memory + d.hidden * read * (1 - shown * shown);
    gates.input[0] = gates.state[0] = d_memory * fresh * write * (1 - write);
    gates.input[1] = gates.state[1] = d_memory * before.memory * forget * (1 - forget);
    gates.input[2] = gates.state[2] = d_memory * write * (1 - fresh * fresh);
    gates.input[3] = gates.state[3] = d.hidden * shown * read * (1 - read);
    return {0, d_memory * forget};
  }
};

constexpr int GATES = CELL::GATES;

// The kernels get whole arrays, which spares the host a slice of each at every step. States are
// (steps + 1, batch, size), and this step leads from the one at `before` to the one at `after`.
struct Step {
  i64 time, before, after, batch, size;

  INLINE i64 unit(i64 time, i64 sequence, i64 j) const {
    return (time * batch + sequence) * size + j;
  }
  INLINE i64 gate(i64 time, i64 sequence, int k, i64 j) const {
    return ((time * batch + sequence) * GATES + k) * size + j;
  }
  INLINE bool is_real(const i64* lengths, i64 sequence) const {
    return !lengths || time < lengths[sequence];
  }
  INLINE State state(const float* hidden, const float* memory, i64 i) const {
    return {hidden[i], memory ? memory[i] : 0};
  }
};

KERNEL forward(Step step, const i64* __restrict__ lengths, const float* __restrict__ state_shares,
               const float* __restrict__ input_bias, const float* __restrict__ state_bias,
               float* __restrict__ saved, float* __restrict__ hidden, float* __restrict__ memory,
               float* __restrict__ y) {
  for (i64 n : grid_y(step.batch)) {
    const bool real = step.is_real(lengths, n);
    for (i64 j : grid_x(step.size)) {
      State state = step.state(hidden, memory, step.unit(step.before, n, j));
      if (real) {
        Gates<GATES> gates;
#pragma unroll
        for (int k = 0; k < GATES; k++) {
          const i64 row = k * step.size + j;
          gates.input[k] = saved[step.gate(step.time, n, k, j)] + (input_bias ? input_bias[row] : 0);
          gates.state[k] = state_shares[step.gate(0, n, k, j)] + (state_bias ? state_bias[row] : 0);
        }
        state = CELL::forward(gates, state);
#pragma unroll
        for (int k = 0; k < GATES; k++) saved[step.gate(step.time, n, k, j)] = gates.input[k];
      }
      hidden[step.unit(step.after, n, j)] = state.hidden;
      if (memory) memory[step.unit(step.after, n, j)] = state.memory;
      y[step.unit(step.time, n, j)] = real ? state.hidden : 0;
    }
  }
}

// `d_hidden` and `d_memory` are (batch, size), and are carried from step to step. `d_state` is
// null where it would equal `d_input`.
KERNEL backward(Step step, const i64* __restrict__ lengths, const float* __restrict__ saved,
                const float* __restrict__ hidden, const float* __restrict__ memory,
                const float* __restrict__ dy, float* __restrict__ d_hidden,
                float* __restrict__ d_memory, float* __restrict__ d_input,
                float* __restrict__ d_state) {
  for (i64 n : grid_y(step.batch)) {
    const bool real = step.is_real(lengths, n);
    for (i64 j : grid_x(step.size)) {
      Gates<GATES> gates{};
      if (real) {
#pragma unroll
        for (int k = 0; k < GATES; k++) gates.input[k] = saved[step.gate(step.time, n, k, j)];
        const i64 carried = step.unit(0, n, j);
        State d = step.state(d_hidden, d_memory, carried);
        d.hidden += dy[step.unit(step.time, n, j)];
        d = CELL::backward(gates, step.state(hidden, memory, step.unit(step.before, n, j)),
                           step.state(hidden, memory, step.unit(step.after, n, j)), d);
        d_hidden[carried] = d.hidden;
        if (d_memory) d_memory[carried] = d.memory;
      }
#pragma unroll
      for (int k = 0; k < GATES; k++) {
        d_input[step.gate(step.time, n, k, j)] = gates.input[k];
        if (d_state) d_state[step.gate(step.time, n, k, j)] = gates.state[k];
      }
    }
  }
}

// x with zeros in its padding, which may hold anything. It is (steps, batch, size).
KERNEL clear_padding(const float* __restrict__ x, const i64* __restrict__ lengths,
                     float* __restrict__ cleared, i64 steps, i64 batch, i64 size) {
  for (i64 row : grid_y(steps * batch)) {
    const bool real = row / batch < lengths[row % batch];
    for (i64 j : grid_x(size)) cleared[row * size + j] = real ? x[row * size + j] : 0;
  }
}
