module example.com/noeta

go 1.19
