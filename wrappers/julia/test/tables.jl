# The second leaves one of three ranks with no rows.
const TABLES = [(3, 13), (2, 2)]

# They repeat, so that a maximum has ties.
ramp(size, seed) = reshape(Float64[(7i + 3seed) % 11 / 4 - 1 for i in 1:prod(size)], size)
near(a, b) = size(a) == size(b) && all(i -> abs(a[i] - b[i]) < 1e-12, eachindex(a))

# One look-up of each kind. Which have padding, and in which table, changes with the seed.
function table_cases(seed)
    kinds = ((:none, false), (:sum, false), (:sum, true), (:mean, false), (:max, false))
    cases = Any[]
    for (i, (pooling, is_weighted)) in enumerate(kinds)
        table, padding = (seed + i) % 3 == 0 ? 2 : 1, isodd(seed + i) ? 1 : nothing
        width, rows = TABLES[table]
        ids = [1; 1; rows; [mod1(seed + i * at^2, rows) for at in 1:5]]
        bags = pooling == :none ? [at:at for at in 1:8] : [1:0, 1:1, 2:4, 5:4, 5:8, 9:8]
        weights = is_weighted ? ramp((8,), seed) : nothing
        gradient = ramp((width, length(bags)), seed + i)
        push!(cases, (; table, pooling, ids, bags, weights, padding, gradient))
    end
    return cases
end

# The output and both gradients, in plain loops.
function plain_lookup(tables, (; table, pooling, ids, bags, weights, padding, gradient))
    matrix = tables[table]
    output, of_table, of_weights = zero(gradient), zero(matrix), zeros(length(ids))
    for (bag, range) in enumerate(bags)
        kept = Int[at for at in range if pooling == :none || ids[at] != padding]
        isempty(kept) && continue
        used(i) = pooling == :max ? [kept[argmax(matrix[i, ids[kept]])]] : kept
        for i in axes(matrix, 1), at in used(i)
            factor = pooling == :mean ? 1 / length(kept) : weights === nothing ? 1 : weights[at]
            output[i, bag] += factor * matrix[i, ids[at]]
            ids[at] == padding && continue
            of_table[i, ids[at]] += factor * gradient[i, bag]
            of_weights[at] += matrix[i, ids[at]] * gradient[i, bag]
        end
    end
    return (; output, of_table, of_weights)
end

initial_tables() = [ramp(size, size[2]) for size in TABLES]

function table_model(group)
    sharding, parameters = gw.Sharding(; group), gw.Parameters(; group)
    gw.add_unit!(sharding, :empty)  # so that a table's unit and tensor have different places
    foreach(table -> gw.add_table!(sharding, "table $table", Float64, TABLES[table]), 1:2)
    gw.commit!(sharding)
    (a, b), root = initial_tables(), group.size - 1
    gw.write_rows!(sharding, 1, 1, view(a, :, 1:5))
    gw.write_rows!(sharding, 1, 6, group.rank == root ? a[:, 6:end] : nothing, root)
    gw.write_rows!(sharding, 2, 1, transpose(permutedims(b)))
    foreach(table -> gw.add_sharded!(parameters, "table $table", sharding, table), 1:2)
    accumulator = gw.Accumulator(gw.commit!(parameters))
    optimizer, checkpoint = gw.Optimizer(parameters; shard=true), gw.Checkpoint(group)
    gw.add_group!(optimizer, :adagrad; learning_rate=0.5, epsilon=1)
    gw.add_optimizer!(gw.add_parameters!(checkpoint, parameters), optimizer)
    return (; group.rank, sharding, accumulator, optimizer, checkpoint)
end

whole_tables((; sharding)) = [gw.gathered(copy, sharding, sharding.table_units[i]) for i in 1:2]

# Each step has two passes, and in the second only rank 0 has look-ups.
table_batch(step, rank, pass) = pass == 2 && rank > 0 ? Any[] : table_cases(step + rank + 3pass)

# Returns each look-up's output and gradients, and the tables after the step.
function table_step!(model, step)
    (; rank, sharding, accumulator), found = model, Any[]
    for pass in 1:2
        cases, lookups, outputs = table_batch(step, rank, pass), gw.Lookup[], Any[]
        Id = isodd(rank + pass) ? Int32 : Int64
        for (; table, pooling, ids, bags, weights, padding, gradient) in cases
            push!(outputs, fill(NaN, size(gradient)))
            offsets = pooling == :none ? nothing : Id[first(bag) for bag in bags]
            push!(lookups, gw.Lookup(sharding, table, Vector{Id}(ids), last(outputs); pooling,
                                     offsets, sample_weights=weights, padding_index=padding,
                                     trains_sample_weights=weights !== nothing, is_training=true))
        end
        gw.look_up!(sharding, lookups)
        for ((; table, weights, gradient), lookup, output) in zip(cases, lookups, outputs)
            sparse, of_table = gw.SparseTensor(Float64, TABLES[table]), zeros(TABLES[table])
            of_weights = weights === nothing ? nothing : fill(NaN, 8)
            gw.gradients!(lookup, gradient; table=sparse, sample_weights=of_weights)
            (; indices, values) = gw.rows(sparse)
            for at in eachindex(indices), i in axes(values, 1)
                of_table[i, indices[at]] += values[i, at]
            end
            push!(found, (; output, of_table, of_weights))
            gw.add_lookup!(accumulator, "table $table", lookup, gradient)
            gw.release!(lookup)
        end
        gw.end_pass!(accumulator)
    end
    gw.finish!(accumulator)
    gw.step!(model.optimizer)
    empty!(accumulator)
    return (; found, tables=whole_tables(model))
end

# Checks each rank's result against Adagrad from `tables`, and updates its `squares`.
function check_table_step(results, step, tables, squares)
    averages = zero.(tables)
    for (rank, (; found)) in zip(0:2, results)
        cases = [table_batch(step, rank, 1); table_batch(step, rank, 2)]
        @test length(found) == length(cases)
        for (case, (; output, of_table, of_weights)) in zip(cases, found)
            expected = plain_lookup(tables, case)
            @test near(output, expected.output) && near(of_table, expected.of_table)
            case.weights === nothing || @test near(of_weights, expected.of_weights)
            averages[case.table] += expected.of_table / length(results)
        end
    end
    for table in 1:2
        squares[table] += map(abs2, averages[table])
        expected = map((weight, gradient, square) -> weight - 0.5gradient / (sqrt(square) + 1),
                       tables[table], averages[table], squares[table])
        @test all(result -> near(result.tables[table], expected), results)
    end
    # The library has summed in another order, and a last bit could decide a later maximum.
    return results[1].tables
end

@testset "over $transport" for transport in (:shm, :ucx)
    @testset "training matches plain loops, and resumes on fewer ranks" begin
        folder = mktempdir()
        results = job(3; transport) do context
            model = table_model(context.world)
            steps = [table_step!(model, step) for step in 1:3]
            gw.save(model.checkpoint, folder)
            own = [gw.own_rows(model.sharding, i) => gw.state(model.optimizer, i, :sum)
                   for i in 1:2]
            # Two ranks together, and one alone.
            loaded = table_model(gw.split(context.world, context.rank ÷ 2))
            gw.load!(loaded.checkpoint, folder)
            resumed = table_step!(loaded, 4)
            gw.barrier(context.world)
            (; steps, own, resumed)
        end
        tables, squares = initial_tables(), zeros.(TABLES)
        for step in 1:3
            tables = check_table_step([it.steps[step] for it in results], step, tables, squares)
        end
        for table in 1:2
            own = [it.own[table] for it in results]
            @test sort(reduce(vcat, first.(own))) == 1:TABLES[table][2]
            @test all(near(state, vec(squares[table][:, ids])) for (ids, state) in own)
        end
        for part in (1:2, 3:3)
            check_table_step([it.resumed for it in results[part]], 4, tables, copy(squares))
        end
    end

    @testset "max_norm rescales the rows of every rank" begin
        results = job(; transport) do context
            model, output = table_model(context.world), zeros(3, 3)
            ids = [13, 1 + context.rank, 13]
            gw.look_up!(model.sharding,
                        gw.Lookup(model.sharding, 1, ids, output; max_norm=1.8, norm_type=1))
            ids, output, whole_tables(model)[1]
        end
        expected = initial_tables()[1]
        for id in (1, 2, 13)
            norm = sum(abs, expected[:, id])
            norm > 1.8 && (expected[:, id] *= 1.8 / (norm + 1e-7))
        end
        @test expected != initial_tables()[1]
        for (ids, output, table) in results
            @test near(output, expected[:, ids]) && near(table, expected)
        end
    end

    @testset "a bad id ends the step on all ranks, and is shown as it was given" begin
        results = job(; transport) do context
            model = table_model(context.world)
            (; sharding, accumulator) = model
            said = map(((0, 1), (14, 1), (1, 3))) do mistake
                id, offset = context.rank == 1 ? mistake : (1, 1)
                words = refusal() do
                    lookup = gw.Lookup(sharding, 1, [id], zeros(3, 2); pooling=:sum,
                                       offsets=[1, offset], is_training=true)
                    try
                        gw.look_up!(sharding, lookup)
                        gw.add_lookup!(accumulator, 1, lookup, ones(3, 2))
                    finally
                        gw.finish!(accumulator)
                    end
                end
                empty!(accumulator)
                words
            end
            written = refusal(() -> gw.write_rows!(sharding, 1, 13, zeros(3, 2), 1))
            (; said, written, next=table_step!(model, 1))
        end
        for (; said, written) in results
            @test contains(said[1], "ArgumentError: id 0 on rank 1 is out of range")
            @test contains(said[2], "ArgumentError: id 14 on rank 1 is out of range")
            @test contains(said[3], r"offset 2 of rank 1's .* is 3, but must be from 1 to 2")
            @test contains(written, "from row 13 on")
        end
        check_table_step([it.next for it in results], 1, initial_tables(), zeros.(TABLES))
    end
end

@testset "a column of ids is a bag, lazy arrays are copied, and mistakes are named" begin
    alone() do group
        (; sharding, accumulator), a = table_model(group), initial_tables()[1]
        ids, each, pooled, ended = [1 3 5; 2 4 13], zeros(3, 2, 3), zeros(3, 3), zeros(3, 1)
        plain = gw.Lookup(sharding, 1, ids, each)
        gw.look_up!(sharding, plain, gw.Lookup(sharding, 1, ids, pooled; pooling=:sum),
                    gw.Lookup(sharding, 1, 0x02:0x04, ended; pooling=:sum, offsets=[1, 3],
                              include_last_offset=true, sample_weights=1.0:3.0))
        @test each == a[:, ids] && pooled == a[:, ids[1, :]] + a[:, ids[2, :]]
        @test vec(ended) == a[:, 2] + 2a[:, 3]
        gw.add_lookup!(accumulator, 1, plain, reshape(1.0:18.0, 3, 2, 3))
        gw.add!(accumulator, "table 1" => gw.SparseTensor([13], ones(3, 1), 13))
        @test gw.shard(gw.finish!(accumulator), 1) == [1:15; 17:19]
        row = zeros(3)
        for (words, mistake) in (
            "has run already" => () -> gw.look_up!(sharding, plain),
            "not parameter \"table 2\"" => () -> gw.add_lookup!(accumulator, 2, plain, each),
            "rows are 1:13" => () -> gw.Lookup(sharding, 1, [1], row; padding_index=0),
            "no pooling \"min\"" => () -> gw.Lookup(sharding, 1, [1], row; pooling=:min),
            "must be 2 rows of 3" => () -> gw.Lookup(sharding, 1, [1, 2], row),
            "id $(typemin(Int)) on" =>
                () -> gw.look_up!(sharding, gw.Lookup(sharding, 1, [typemin(Int)], row)),
            "Lookup has been released" =>
                () -> gw.look_up!(sharding, plain, gw.Lookup(identity, sharding, 1, [1], row)),
            "a width and rows" => () -> gw.add_table!(sharding, :late, Float32, (4,)),
        )
            @test contains(refusal(mistake), words)
        end
    end
end
