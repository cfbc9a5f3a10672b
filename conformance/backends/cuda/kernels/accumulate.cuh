// Element types, reducers, and the kernels that run before and after an atomic accumulation.
//
// INPUT, ACCUMULATOR and OUTPUT name types, and REDUCERS lists one reducer for each result.
// HALF_SUMS rounds every partial result to float16.

#include "indexing.cuh"

struct Half { unsigned short bits; };
struct BFloat { unsigned short bits; };
struct Bool { unsigned char byte; };

typedef INPUT Input;
typedef ACCUMULATOR Accumulator;
typedef OUTPUT Output;

template <typename T> INLINE T value_of(T x) { return x; }
INLINE int value_of(Bool x) { return x.byte; }
INLINE float value_of(BFloat x) { return __uint_as_float(unsigned(x.bits) << 16); }
INLINE float value_of(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

// Rounds to odd, so that rounding the float again gives what rounding the double once would.
INLINE float before_narrowing(double x) {
  float cut = __double2float_rz(x);
  return __uint_as_float(__float_as_uint(cut) | (double(cut) != x));
}
INLINE float before_narrowing(float x) { return x; }

template <typename T, typename From> INLINE void store(T& to, From x) { to = T(x); }
INLINE void store(Bool& to, int x) { to.byte = x != 0; }
INLINE void store(signed char& to, int x) { to = x < -128 ? -128 : x > 127 ? 127 : x; }
template <typename From> INLINE void store(Half& to, From x) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(before_narrowing(x)));
}
template <typename From> INLINE void store(BFloat& to, From x) {
  unsigned bits = __float_as_uint(before_narrowing(x));
  to.bits = x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

enum Reducer { SUM, PRODUCT, MAX, MIN, AND, OR };

template <Reducer... Listed> struct ReducerList {
  static constexpr int size = sizeof...(Listed);
  static INLINE Reducer at(int number) {
    constexpr Reducer listed[] = {Listed...};
    return listed[number];
  }
};
typedef ReducerList<REDUCERS> Reducers;
constexpr int RESULTS = Reducers::size;

#define FOR_EACH_RESULT(r) _Pragma("unroll") for (int r = 0; r < RESULTS; ++r)

INLINE int combine(Reducer reducer, int a, int b) {
  switch (reducer) {
    case SUM: return int(unsigned(a) + unsigned(b));
    case PRODUCT: return int(unsigned(a) * unsigned(b));
    case MAX: return a > b ? a : b;
    case MIN: return a < b ? a : b;
    case AND: return a & b;
    default: return a | b;
  }
}

template <typename Real> INLINE Real combine(Reducer reducer, Real a, Real b) {
  if (reducer == MAX) return a > b || a != a ? a : b;
  if (reducer == MIN) return a < b || a != a ? a : b;
  Real result = reducer == SUM ? a + b : a * b;
  if (!HALF_SUMS) return result;
  Half rounded;
  store(rounded, result);
  return value_of(rounded);
}

INLINE unsigned bits_of(int x) { return unsigned(x); }
INLINE unsigned bits_of(float x) { return __float_as_uint(x); }
INLINE unsigned long long bits_of(double x) { return __double_as_longlong(x); }
INLINE void set_bits(int& to, unsigned bits) { to = int(bits); }
INLINE void set_bits(float& to, unsigned bits) { to = __uint_as_float(bits); }
INLINE void set_bits(double& to, unsigned long long bits) { to = __longlong_as_double(bits); }

// The loop compares bits, which a NaN cannot keep unequal: it repeats only after another thread's success.
template <typename T> INLINE void combine_by_swapping(Reducer reducer, T* total, T x) {
  typedef decltype(bits_of(x)) Word;
  Word* word = reinterpret_cast<Word*>(total);
  Word seen = *static_cast<volatile Word*>(word);
  while (true) {
    T held;
    set_bits(held, seen);
    Word assumed = seen, wanted = bits_of(combine(reducer, held, x));
    if (wanted == assumed) return;
    seen = atomicCAS(word, assumed, wanted);
    if (seen == assumed) return;
  }
}

INLINE void combine_atomically(Reducer reducer, int* total, int x) {
  switch (reducer) {
    case SUM: atomicAdd(total, x); break;
    case MAX: atomicMax(total, x); break;
    case MIN: atomicMin(total, x); break;
    case AND: atomicAnd(total, x); break;
    case OR: atomicOr(total, x); break;
    default: combine_by_swapping(reducer, total, x);
  }
}

template <typename Real> INLINE void combine_atomically(Reducer reducer, Real* total, Real x) {
  if (reducer == SUM && !HALF_SUMS) atomicAdd(total, x);
  else combine_by_swapping(reducer, total, x);
}

// The totals are the outputs themselves if the two types agree, and in the workspace otherwise.
struct Results {
  Index size;
  struct { double start; Accumulator* totals; Output* output; } each[RESULTS];
};

KERNEL fill(const Results results) {
#pragma unroll 1
  for (Index i = first_item(); i < results.size; i += grid_threads())
    FOR_EACH_RESULT(r) results.each[r].totals[i] = Accumulator(results.each[r].start);
}

KERNEL finish(const Results results) {
#pragma unroll 1
  for (Index i = first_item(); i < results.size; i += grid_threads())
    FOR_EACH_RESULT(r) store(results.each[r].output[i], results.each[r].totals[i]);
}
