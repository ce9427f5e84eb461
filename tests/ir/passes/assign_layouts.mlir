// RUN: --target sm_90 --num-warps 4 --passes assign-layouts

// The `layout` attributes are what the passes that choose accesses and matrix instructions leave behind.
#rows = #ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [2, 16], warpsPerCTA = [4, 1], order = [1, 0]}>
#columns = #ttg.blocked<{sizePerThread = [4, 1], threadsPerWarp = [16, 2], warpsPerCTA = [1, 4], order = [0, 1]}>
#mma = #ttg.nvidia_mma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [2, 2], instrShape = [16, 8]}>
!tile = tensor<64x64xf32>
!halves = tensor<64x64xf16>
!pointers = tensor<64x64x!tt.ptr<f32>>
!half_pointers = tensor<64x64x!tt.ptr<f16>>

// CHECK-DAG: #[[ROWS:[a-z0-9]+]] = #ttg.blocked<{sizePerThread = [1, 4]
// CHECK-DAG: #[[COLUMNS:[a-z0-9]+]] = #ttg.blocked<{sizePerThread = [4, 1]

// What is computed from a load follows it. A splat is made anew in each layout, so only the data is converted.
// CHECK-LABEL: @free_values
// CHECK: tt.splat %p {{.*}} #[[ROWS]]>
// CHECK-NEXT: tt.load
// CHECK-NEXT: math.exp {{.*}} #[[ROWS]]>
// CHECK-NEXT: ttg.convert_layout {{.*}} #[[ROWS]]> -> tensor<64x64xf32, #[[COLUMNS]]>
// CHECK-NEXT: tt.splat %p {{.*}} #[[COLUMNS]]>
// CHECK-NEXT: tt.store
tt.func @free_values(%p: !tt.ptr<f32>) {
  %at = tt.splat %p : !tt.ptr<f32> -> !pointers
  %x = tt.load %at {layout = #rows} : !pointers
  %y = math.exp %x : !tile
  tt.store %at, %y {layout = #columns} : !pointers
  tt.return
}

// A value is converted where it is defined, and not in the loop that uses it.
// CHECK-LABEL: @outside_the_loop
// CHECK: ttg.convert_layout
// CHECK: scf.for
// CHECK-NOT: ttg.convert_layout
// CHECK: tt.return
tt.func @outside_the_loop(%p: !tt.ptr<f32>, %from: i32, %to: i32, %step: i32) {
  %at = tt.splat %p : !tt.ptr<f32> -> !pointers
  %x = tt.load %at {layout = #rows} : !pointers
  scf.for %i = %from to %to step %step : i32 {
    tt.store %at, %x {layout = #columns} : !pointers
  }
  tt.return
}

// An accumulator goes round its loop in the dot's layout, even though a load gives its first value.
// CHECK-LABEL: @accumulator
// CHECK: ttg.convert_layout {{.*}} -> tensor<64x64xf32, #mma>
// CHECK: scf.for {{.*}} -> (tensor<64x64xf32, #mma>)
// CHECK-NOT: ttg.convert_layout
// CHECK: tt.dot {{.*}}opIdx = 0, parent = #mma{{.*}}opIdx = 1, parent = #mma{{.*}} -> tensor<64x64xf32, #mma>
// CHECK-NEXT: scf.yield
tt.func @accumulator(%p: !tt.ptr<f32>, %h: f16, %from: i32, %to: i32, %step: i32) {
  %at = tt.splat %p : !tt.ptr<f32> -> !pointers
  %first = tt.load %at {layout = #rows} : !pointers
  %a = tt.splat %h : f16 -> !halves
  %last = scf.for %i = %from to %to step %step iter_args(%c = %first) -> (!tile) : i32 {
    %next = tt.dot %a, %a, %c {layout = #mma} : !halves * !halves -> !tile
    scf.yield %next : !tile
  }
  tt.store %at, %last {layout = #rows} : !pointers
  tt.return
}

// A tile is converted before it is widened, while it has half the bytes.
// CHECK-LABEL: @narrow_first
// CHECK: ttg.convert_layout {{.*}} -> tensor<64x64xf16, #[[COLUMNS]]>
// CHECK: arith.extf {{.*}} to tensor<64x64xf32, #[[COLUMNS]]>
// CHECK-NOT: ttg.convert_layout
// CHECK: tt.store
tt.func @narrow_first(%p: !tt.ptr<f16>, %q: !tt.ptr<f32>) {
  %from = tt.splat %p : !tt.ptr<f16> -> !half_pointers
  %x = tt.load %from {layout = #rows} : !half_pointers
  %wide = arith.extf %x : !halves to !tile
  %to = tt.splat %q : !tt.ptr<f32> -> !pointers
  tt.store %to, %wide {layout = #columns} : !pointers
  tt.return
}

// Two tiles that come from one load are computed in the layout that they are wanted in, after one conversion.
// CHECK-LABEL: @common_source
// CHECK: ttg.convert_layout {{.*}} -> tensor<64x64xf16, #[[COLUMNS]]>
// CHECK-NOT: ttg.convert_layout
// CHECK: math.exp {{.*}} #[[COLUMNS]]>
// CHECK-NOT: ttg.convert_layout
// CHECK: tt.return
tt.func @common_source(%p: !tt.ptr<f16>, %q: !tt.ptr<f32>) {
  %from = tt.splat %p : !tt.ptr<f16> -> !half_pointers
  %x = tt.load %from {layout = #rows} : !half_pointers
  %wide = arith.extf %x : !halves to !tile
  %exp = math.exp %wide : !tile
  %product = arith.mulf %exp, %wide : !tile
  %to = tt.splat %q : !tt.ptr<f32> -> !pointers
  tt.store %to, %exp {layout = #columns} : !pointers
  tt.store %to, %product {layout = #columns} : !pointers
  tt.return
}

// But one tile that comes from two loads is converted itself.
// CHECK-LABEL: @two_sources
// CHECK-NOT: ttg.convert_layout
// CHECK: arith.addf {{.*}} #[[ROWS]]>
// CHECK-NEXT: ttg.convert_layout
tt.func @two_sources(%p: !tt.ptr<f32>, %q: !tt.ptr<f32>) {
  %first = tt.splat %p : !tt.ptr<f32> -> !pointers
  %second = tt.splat %q : !tt.ptr<f32> -> !pointers
  %x = tt.load %first {layout = #rows} : !pointers
  %y = tt.load %second {layout = #rows} : !pointers
  %sum = arith.addf %x, %y : !tile
  tt.store %first, %sum {layout = #columns} : !pointers
  tt.return
}
